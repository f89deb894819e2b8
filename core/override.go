package core

import (
	"context"

	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/internal/operating/operate"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
)

// Block answers a client's requests with a 429, except on routes that are off. It
// refuses a range that covers a trusted proxy, or nearly everyone. If the client has a
// longer block already, that one stays and is returned.
func (e *Engine) Block(ctx context.Context, o Override) (Override, error) {
	change, err := operate.Put(ctx, opaque.Engine(e), overrides.Block, o)
	return change.InForce, err
}

// Override gives a client another rate under a policy, and keeps what it has used.
func (e *Engine) Override(ctx context.Context, o Override) (Override, error) {
	change, err := operate.Put(ctx, opaque.Engine(e), overrides.Rate, o)
	return change.InForce, err
}

// Grant adds units to a client's current fixed window.
func (e *Engine) Grant(ctx context.Context, o Override) (Override, error) {
	change, err := operate.Put(ctx, opaque.Engine(e), overrides.Grant, o)
	return change.InForce, err
}

// Lift ends the overrides of exactly this client, or those with the Kind, Policy
// and ID that are set, and returns them. Finding none is an error.
func (e *Engine) Lift(ctx context.Context, o Override) ([]Override, error) {
	return operate.Lift(ctx, opaque.Engine(e), o)
}

// Overrides returns all that are in force, the newest first.
func (e *Engine) Overrides(ctx context.Context) ([]Override, error) {
	return operate.List(ctx, opaque.Engine(e))
}
