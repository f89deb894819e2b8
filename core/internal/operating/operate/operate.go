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

// Put stores an override of a kind, and returns it as it was stored. It serves
// core.Engine's Block, Override and Grant.
func Put(ctx context.Context, e *engine.Engine, kind string, asked api.Override) (api.Override, error) {
	o, err := Prepare(ctx, e, kind, asked)
	if err != nil {
		return api.Override{}, fmt.Errorf("ratelimit: %w", err)
	}
	var earlier *api.Override
	err = e.Overrides.Change(ctx, func() (lines []api.Override, err error) {
		earlier, err = findEarlierGrant(e, &o)
		if earlier != nil || err != nil {
			return nil, err
		}
		return []api.Override{o}, checkRoom(e, &o)
	})
	switch {
	case err != nil:
		return api.Override{}, fmt.Errorf("ratelimit: %w", err)
	case earlier != nil:
		return *earlier, nil
	default:
		log(e, "an operator has made a change", &o, o.By)
		return o, nil
	}
}

// Prepare returns an override as Put would store it now, or why that would refuse it.
func Prepare(ctx context.Context, e *engine.Engine, kind string, asked api.Override) (o api.Override, err error) {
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
	o := api.Override{Kind: kind, IP: asked.IP, Identity: asked.Identity, Attr: asked.Attr, Reason: asked.Reason, By: asked.By}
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

// findEarlierGrant returns the grant that o repeats, or nil.
func findEarlierGrant(e *engine.Engine, o *api.Override) (*api.Override, error) {
	same := inForce(e, o)
	if o.Kind != overrides.Grant || len(same) == 0 {
		return nil, nil
	}
	if same[0].Units != o.Units {
		return nil, fmt.Errorf("the grant %.80q was of %d units; use another id for another grant", o.ID, same[0].Units)
	}
	return &same[0], nil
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
	matches := func(wanted, value string) bool { return wanted == "" || wanted == value }
	for _, o := range e.Overrides.Of(overrides.TargetOf(like)) {
		isLike := matches(like.Kind, o.Kind) && matches(like.Policy, o.Policy) && matches(like.ID, o.ID)
		if isLike && o.Until.After(e.Time()) {
			found = append(found, *o)
		}
	}
	return found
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
