// Package operate has an operator's verbs. Each refuses what could not work or
// would do harm, stores the change, and logs it.
package operate

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"strings"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/engine"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
)

const maxPerClient = 1000

// TimeLayout is how a time is shown to an operator.
const TimeLayout = "2006-01-02 15:04:05 MST"

// Change is what a verb does.
type Change struct {
	// InForce is the override that holds afterwards.
	InForce api.Override
	// Note says in words what became of an earlier one, if there was any.
	Note string
	// stands says that the earlier one holds on, and that nothing is stored.
	stands bool
}

// Put stores an override of a kind. It serves core.Engine's Block, Override and Grant.
func Put(ctx context.Context, e *engine.Engine, kind string, asked api.Override) (c Change, err error) {
	o, err := prepare(ctx, e, kind, asked)
	if err != nil {
		return Change{}, fmt.Errorf("ratelimit: %w", err)
	}
	err = e.Overrides.Change(ctx, func() (lines []api.Override, err error) {
		c, err = meetEarlier(e, o)
		if c.stands || err != nil {
			return nil, err
		}
		return []api.Override{c.InForce}, checkRoom(e, &o)
	})
	if err != nil {
		return Change{}, fmt.Errorf("ratelimit: %w", err)
	}
	if !c.stands {
		log(e, "an operator has made a change", &c.InForce, o.By)
	}
	return c, nil
}

// Preview returns what Put would do now, or why it would refuse.
func Preview(ctx context.Context, e *engine.Engine, kind string, asked api.Override) (Change, error) {
	o, err := prepare(ctx, e, kind, asked)
	if err != nil {
		return Change{}, err
	}
	return meetEarlier(e, o)
}

func prepare(ctx context.Context, e *engine.Engine, kind string, asked api.Override) (o api.Override, err error) {
	o = withFieldsOf(kind, &asked)
	if err := prepareTarget(e, &o); err != nil {
		return o, err
	}
	o.Since = e.Time().UTC()
	o.Until = o.Since.Add(asked.For)
	switch kind {
	case overrides.Grant:
		err = prepareGrant(ctx, e, &o, asked.Plan, asked.Anchor)
	case overrides.Block:
		err = cmp.Or(checkBlock(e.Rules(), &o), checkLength(asked.For))
	default:
		err = cmp.Or(checkRate(e.Rules(), &o), checkLength(asked.For))
	}
	return o, err
}

// withFieldsOf leaves out what means nothing to a kind, so that it is not stored.
func withFieldsOf(kind string, asked *api.Override) api.Override {
	o := api.Override{Kind: kind, IP: asked.IP, Identity: asked.Identity, Attr: asked.Attr, Attrs: asked.Attrs, Reason: asked.Reason, By: asked.By}
	switch kind {
	case overrides.Rate:
		o.Policy = asked.Policy
		o.Rate = asked.Rate
	case overrides.Grant:
		o.Policy = asked.Policy
		o.Units = asked.Units
		o.ID = cmp.Or(asked.ID, NewID())
	}
	return o
}

// NewID returns one for a grant.
func NewID() string { return strings.ToLower(rand.Text()[:12]) }

// meetEarlier decides between a new override and the one of its name that is in force. A grant
// counts once, and a block never cuts a longer one short.
func meetEarlier(e *engine.Engine, o api.Override) (Change, error) {
	same := inForce(e, &o)
	if len(same) == 0 {
		return Change{InForce: o}, nil
	}
	earlier := same[0]
	switch {
	case o.Kind == overrides.Grant && earlier.Units != o.Units:
		return Change{}, fmt.Errorf("the grant %.80q was of %d units; use another id for another grant", o.ID, earlier.Units)
	case o.Kind == overrides.Grant:
		return Change{InForce: earlier, Note: "This grant has been made already, and counts once.", stands: true}, nil
	case o.Kind == overrides.Block && earlier.Until.After(o.Until):
		return Change{InForce: earlier, Note: "This longer block was there already, and stays. To shorten it, lift it first.", stands: true}, nil
	}
	o.Reason = cmp.Or(o.Reason, earlier.Reason)
	return Change{InForce: o, Note: "It replaces " + Describe(&earlier) + "."}, nil
}

// Describe says in one line whom an override is about, what it does, until when and why.
func Describe(o *api.Override) string {
	text := fmt.Sprintf("%s: %s, until %s", overrides.Client(o), overrides.What(o), o.Until.UTC().Format(TimeLayout))
	if o.Reason != "" {
		text += fmt.Sprintf(" (%s)", o.Reason)
	}
	return text
}

func checkRoom(e *engine.Engine, o *api.Override) error {
	replacesOne := len(inForce(e, o)) > 0
	if !replacesOne && len(e.Overrides.Of(overrides.TargetOf(o))) >= maxPerClient {
		return fmt.Errorf("%s has %d overrides, which is the most for one client; lift some", overrides.Client(o), maxPerClient)
	}
	return nil
}

// inForce returns a target's overrides with the kind, policy and ID that are set.
func inForce(e *engine.Engine, like *api.Override) (found []api.Override) {
	for _, o := range e.Overrides.Of(overrides.TargetOf(like)) {
		if isLike(o, like) && o.Until.After(e.Time()) {
			found = append(found, *o)
		}
	}
	return found
}

// isLike reports whether o has the kind, policy and ID that are set in like.
func isLike(o, like *api.Override) bool {
	matches := func(wanted, value string) bool { return wanted == "" || wanted == value }
	return matches(like.Kind, o.Kind) && matches(like.Policy, o.Policy) && matches(like.ID, o.ID)
}

// List returns all that are in force, the newest first. With an error it returns those last known.
func List(ctx context.Context, e *engine.Engine) ([]api.Override, error) {
	known, err := e.Overrides.List(ctx)
	all := make([]api.Override, len(known))
	for i, o := range known {
		all[i] = *o
	}
	if err != nil {
		return all, fmt.Errorf("ratelimit: the store: %w", err)
	}
	return all, nil
}

func log(e *engine.Engine, message string, o *api.Override, by string) {
	e.Log.Info("ratelimit: "+message,
		slog.String("by", by),
		slog.String("client", overrides.Client(o)),
		slog.String("change", overrides.What(o)),
		slog.Time("until", o.Until),
		slog.String("reason", o.Reason))
}
