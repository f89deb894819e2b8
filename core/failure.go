package core

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/ratelimit/ratelimit/core/store"
)

// ask sends a call to the store and copies the answers into the decision. If the
// store fails, it does what onStoreFailure says. Only a bug is returned.
func (f *flow) ask(verb store.Verb, c *call) error {
	if len(c.ops) == 0 {
		return nil
	}
	if err := f.engine.store.apply(f.ctx, verb, c.ops, c.local); err != nil {
		return f.storeFailed(verb, c, err)
	}
	for i := range c.ops {
		f.decision.at(c.checks[i]).record(&c.ops[i], c.local)
	}
	return nil
}

func (f *flow) storeFailed(verb store.Verb, c *call, err error) error {
	switch {
	case errors.Is(err, store.ErrBug):
		// A bug changes no counter, so we can see whether a shadow was to blame.
		if !f.drop(c, failedOpen, func(p *policy) bool { return p.shadow }) {
			return fmt.Errorf("ratelimit: %w", err)
		}
		f.engine.log.seldom(slog.LevelError, "bug", "", "ratelimit: a stage with a shadow policy failed", slog.Any("error", err))
		return f.ask(verb, c)
	case errors.Is(err, store.ErrFull):
	case errors.Is(err, store.ErrBusy) || slices.ContainsFunc(c.checks, f.denies):
		f.drop(c, failedOpen, func(p *policy) bool { return p.shadow })
		f.drop(c, unavailable, func(*policy) bool { return true })
	default:
		f.drop(c, failedOpen, func(p *policy) bool { return p.onFailure != FailLocal })
	}
	c.local = true
	return f.ask(verb, c)
}

func (f *flow) denies(check int) bool {
	p := f.decision.at(check).tier.policy
	return p.onFailure == FailDeny && !p.shadow
}

// drop takes the ops of matching policies out of the call, and leaves their
// checks in the given state. It reports whether there were any.
func (f *flow) drop(c *call, state checkState, match func(*policy) bool) bool {
	before, kept := len(c.ops), 0
	for i := range c.ops {
		if ch := f.decision.at(c.checks[i]); !match(ch.tier.policy) {
			c.ops[kept], c.checks[kept] = c.ops[i], c.checks[i]
			kept++
		} else if ch.state != neverFits {
			ch.state = state
		}
	}
	c.ops, c.checks = c.ops[:kept], c.checks[:kept]
	return kept < before
}
