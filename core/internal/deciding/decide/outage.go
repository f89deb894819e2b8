package decide

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/store"
)

// storeFailed does what onStoreFailure says for the ops that failed, and asks the
// store again for the others. The stage stays all or nothing.
func (c *call) storeFailed(verb store.Verb) error {
	remote, local := c.stored(), []int{}
	for answered := false; !answered; answered = c.ask(FromStore, verb, remote) {
		var err error
		if remote, local, err = c.sortOut(remote, local); err != nil {
			return err
		}
		if verb == store.Take && len(remote) > 0 && c.ask(FromLocal, store.Peek, local) && c.violated(local) {
			if c.ask(FromLocal, store.Take, local); c.violated(local) { // for its penalties
				verb, local = store.Peek, local[:0]
			} else {
				c.undo(local) // there is room by now
			}
		}
	}
	if c.violated(remote) {
		verb = store.Peek
	}
	if !c.ask(FromLocal, verb, local) {
		return fmt.Errorf("ratelimit: %w", c.ops[local[0]].Err)
	}
	if verb == store.Take && c.violated(local) { // another request got there first
		c.undo(remote)
	}
	return nil
}

// sortOut takes the failed ops out of remote, and adds those to local that are
// to be counted there.
func (c *call) sortOut(remote, local []int) (_, _ []int, err error) {
	failed := slices.DeleteFunc(slices.Clone(remote), func(i int) bool { return c.ops[i].Err == nil })
	cause := c.ops[failed[0]].Err
	for i := 0; len(c.claims) > 0 && i < len(failed); i++ {
		c.claims[failed[i]].Doubtful = true
	}
	switch {
	case errors.Is(cause, store.ErrBug):
		// A bug changes no counter, so we can see whether a shadow was to blame.
		failed = slices.DeleteFunc(slices.Clone(remote), func(i int) bool { return !c.ops[i].Shadow })
		if len(failed) == 0 {
			return nil, nil, fmt.Errorf("ratelimit: %w", cause)
		}
		c.engine.log.Seldom(slog.LevelError, "", "a stage with a shadow policy failed", slog.Any("error", cause))
		c.giveUp(failed, failedOpen)
	case slices.ContainsFunc(failed, func(i int) bool { return c.modeOf(i) == rules.FailDeny && !c.ops[i].Shadow }):
		c.giveUp(slices.Concat(remote, local), unavailable)
		return []int{}, []int{}, nil
	default:
		for _, i := range failed {
			if c.modeOf(i) == rules.FailLocal {
				local, c.ops[i].Rule = append(local, i), lease.InProcess(c.ops[i].Rule)
				if c.engine.store.Memory != nil || !c.isHeld(i) {
					c.engine.catchUp(c.ctx, []store.Op{c.ops[i]})
				}
			} else {
				c.giveUp([]int{i}, failedOpen)
			}
		}
	}
	return slices.DeleteFunc(remote, func(i int) bool { return slices.Contains(failed, i) }), local, nil
}

func (c *call) modeOf(i int) rules.FailureMode {
	return failureMode(c.checks[i].Tier.Policy, c.ops[i].Err)
}

// failureMode is a policy's onStoreFailure, unless a client may have caused the
// failure: that never lets a request through uncounted.
func failureMode(p *rules.Policy, cause error) rules.FailureMode {
	switch {
	case errors.Is(cause, guard.ErrClosed):
		return rules.FailDeny
	case errors.Is(cause, store.ErrFull), errors.Is(cause, store.ErrBusy) && p.OnFailure == rules.FailAllow:
		return rules.FailLocal
	default:
		return p.OnFailure
	}
}

// giveUp leaves checks without an answer. A shadow never makes a request fail.
func (c *call) giveUp(some []int, s state) {
	for _, i := range some {
		switch ch := &c.checks[i]; {
		case ch.state == neverFits:
		case c.ops[i].Shadow:
			ch.state, ch.Source = failedOpen, FromNobody
		default:
			ch.state, ch.Source = s, FromNobody
		}
	}
}

func (c *call) violated(some []int) bool {
	return slices.ContainsFunc(some, func(i int) bool { return c.checks[i].Violated() })
}

// undo refunds some ops that have just been charged.
func (c *call) undo(some []int) {
	r := Receipt{engine: c.engine, ctx: c.ctx}
	for _, i := range some {
		r.addCharge(&c.checks[i], &c.ops[i], 0, false)
	}
	_ = r.Cancel() // a refund that is lost admits nothing
}

// cancel gives back all that an attempt which passed has charged and holds.
func (c *call) cancel() {
	r := Receipt{engine: c.engine, ctx: c.ctx}
	for i := range c.ops {
		r.add(c, i, 0, false)
	}
	_ = r.Cancel()
}
