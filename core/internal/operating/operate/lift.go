package operate

import (
	"context"
	"errors"
	"fmt"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/engine"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
)

// ErrNoSuchOverride says that there is nothing to lift.
var ErrNoSuchOverride = errors.New("no such block, override or grant")

// Lift ends the overrides that ToLift finds, and returns them.
func Lift(ctx context.Context, e *engine.Engine, like api.Override) (lifted []api.Override, err error) {
	err = e.Overrides.Change(ctx, func() (lines []api.Override, err error) {
		lifted, err = ToLift(e, like)
		for i := range lifted {
			lines = append(lines, overrides.Lifted(&lifted[i]))
		}
		return lines, err
	})
	if err != nil {
		return nil, fmt.Errorf("ratelimit: %w", err)
	}
	for i := range lifted {
		log(e, "an operator has lifted a change", &lifted[i], like.By)
	}
	return lifted, nil
}

// ToLift returns the overrides of exactly this client, with the kind, policy and ID
// that are set. Finding none is an error.
func ToLift(e *engine.Engine, like api.Override) ([]api.Override, error) {
	if err := prepareTarget(e, &like); err != nil {
		return nil, err
	}
	if !namesClient(&like) && like.Policy == "" {
		return nil, errNoClient
	}
	found := inForce(e, &like)
	if len(found) == 0 {
		return nil, nothingToLift(e, &like)
	}
	return found, nil
}

func nothingToLift(e *engine.Engine, like *api.Override) error {
	client := overrides.Client(like)
	for _, o := range e.Overrides.Find(like.IP.Addr(), "", nil) {
		isWider := o.IP.IsValid() && o.IP.Bits() < like.IP.Bits()
		if isWider && isLike(o, like) && o.Until.After(e.Time()) {
			return fmt.Errorf("%s has nothing of its own to lift, but the %s of %s covers it; lift that", client, o.Kind, overrides.Client(o))
		}
	}
	return fmt.Errorf("%s has %w; list the overrides to see them, or reset the client to end a ban", client, ErrNoSuchOverride)
}
