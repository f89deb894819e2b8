// Package operate has an operator's verbs. Each refuses what could not work or
// would do harm, stores the change, and logs it.
package operate

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/store"
)

// Verb stores an override, and returns it as it was stored.
type Verb func(context.Context, *decide.Engine, overrides.Override) (overrides.Override, error)

// Block is core.Engine's.
func Block(ctx context.Context, e *decide.Engine, o overrides.Override) (overrides.Override, error) {
	o.Kind, o.Policy, o.Rate, o.Units, o.ID, o.Interval = overrides.Block, "", "", 0, "", 0
	return put(ctx, e, o)
}

// Override is core.Engine's.
func Override(ctx context.Context, e *decide.Engine, o overrides.Override) (overrides.Override, error) {
	o.Kind, o.Units, o.ID, o.Interval = overrides.Rate, 0, "", 0
	return put(ctx, e, o)
}

// Grant is core.Engine's.
func Grant(ctx context.Context, e *decide.Engine, o overrides.Override) (overrides.Override, error) {
	o.Kind, o.Rate, o.ID = overrides.Grant, "", cmp.Or(o.ID, NewID())
	return put(ctx, e, o)
}

// NewID returns one for a grant.
func NewID() string { return strings.ToLower(rand.Text()[:12]) }

// Prepare returns an override as it would be stored now, or why it would be refused.
func Prepare(ctx context.Context, e *decide.Engine, o overrides.Override) (_ overrides.Override, err error) {
	if err := prepareTarget(e, &o); err != nil {
		return o, err
	}
	o.Since = e.Now().UTC()
	switch o.Until = o.Since.Add(o.For); o.Kind {
	case overrides.Grant:
		return o, prepareGrant(ctx, e, &o)
	case overrides.Block:
		err = checkBlock(e.Rules(), &o)
	default:
		err = checkRate(e.Rules(), &o)
	}
	if err == nil && (o.For < time.Second || o.For > rate.MaxInterval) {
		err = fmt.Errorf("a time of %v is out of range; say how long it lasts, from 1s to 366 days", o.For)
	}
	return o, err
}

func put(ctx context.Context, e *decide.Engine, o overrides.Override) (overrides.Override, error) {
	repeated := false
	o, err := Prepare(ctx, e, o)
	o.Plan, o.Anchor, o.For = "", time.Time{}, 0
	if err == nil {
		err = e.Overrides().Change(ctx, func() ([]overrides.Override, error) {
			same := inForce(e, &o)
			if repeated = o.Kind == overrides.Grant && len(same) > 0; repeated && same[0].Units != o.Units {
				return nil, fmt.Errorf("the grant %.80q was of %d units; use another id for another grant", o.ID, same[0].Units)
			} else if repeated {
				o = *same[0]
				return nil, nil
			}
			if len(e.Overrides().Of(o.Target())) >= maxPerClient && len(same) == 0 {
				return nil, fmt.Errorf("%s has %d overrides, which is the most for one client; lift some", o.Client(), maxPerClient)
			}
			return []overrides.Override{o}, nil
		})
	}
	if err != nil {
		return overrides.Override{}, fmt.Errorf("ratelimit: %w", err)
	}
	if !repeated {
		log(e, "an operator has made a change", &o, o.By)
	}
	return o, nil
}

// inForce returns a target's overrides with the kind, policy and ID that are set.
func inForce(e *decide.Engine, like *overrides.Override) []*overrides.Override {
	return slices.DeleteFunc(slices.Clone(e.Overrides().Of(like.Target())), func(o *overrides.Override) bool {
		return !o.Until.After(e.Now()) || cmp.Or(like.Kind, o.Kind) != o.Kind || cmp.Or(like.Policy, o.Policy) != o.Policy || cmp.Or(like.ID, o.ID) != o.ID
	})
}

// ToLift returns what Lift would end.
func ToLift(_ context.Context, e *decide.Engine, like overrides.Override) ([]*overrides.Override, error) {
	if err := prepareTarget(e, &like); err != nil {
		return nil, err
	}
	if like.Target() == (overrides.Target{}) && like.Policy == "" {
		return nil, errNoClient
	}
	if found := inForce(e, &like); len(found) > 0 {
		return found, nil
	}
	return nil, nothingToLift(e, &like)
}

// Lift is core.Engine's.
func Lift(ctx context.Context, e *decide.Engine, like overrides.Override) (lifted []*overrides.Override, err error) {
	err = e.Overrides().Change(ctx, func() (ends []overrides.Override, err error) {
		lifted, err = ToLift(ctx, e, like)
		for _, o := range lifted {
			ends = append(ends, o.Lifted())
		}
		return ends, err
	})
	if err != nil {
		return nil, fmt.Errorf("ratelimit: %w", err)
	}
	for _, o := range lifted {
		log(e, "an operator has lifted a change", o, like.By)
	}
	return lifted, nil
}

func nothingToLift(e *decide.Engine, like *overrides.Override) error {
	for _, o := range e.Overrides().Find(like.IP.Addr(), "", nil) {
		if o.IP.IsValid() && o.IP != like.IP && o.Until.After(e.Now()) {
			return fmt.Errorf("%s has nothing of its own to lift, but the %s of %s covers it; lift that", like.Client(), o.Kind, o.Client())
		}
	}
	return fmt.Errorf("%s has no such block, override or grant; list the overrides to see them, or reset the client to end a ban", like.Client())
}

// List is core.Engine's Overrides. With an error it returns those last known.
func List(ctx context.Context, e *decide.Engine) ([]*overrides.Override, error) {
	all, err := e.Overrides().List(ctx)
	if err != nil {
		err = fmt.Errorf("ratelimit: the store: %w", err)
	}
	return all, err
}

func checkStore(e *decide.Engine) error {
	if _, ok := e.Store().Counters.(store.OverrideLog); !ok && e.Store().Memory == nil {
		return errors.New("the store cannot keep overrides; have its Counters implement store.OverrideLog, or use the memory, Redis or file store")
	}
	return nil
}

func log(e *decide.Engine, message string, o *overrides.Override, by string) {
	e.Log().Info("ratelimit: "+message, slog.String("by", by), slog.String("client", o.Client()), slog.String("change", o.What()),
		slog.Time("until", o.Until), slog.String("reason", o.Reason))
}
