// Package opaque lets core's Engine and Decision carry internal values, which this
// module's other packages can reach and its users cannot.
//
// The public type embeds a box under an unexported name. That gives it the box's one
// method, which is unexported too, and which only this package can call. One generic
// box would do, but the compiler would then move every Decision to the heap.
package opaque

import (
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/engine"
)

// EngineBox is what a core.Engine embeds.
type EngineBox struct{ value engine.Engine }

func (b *EngineBox) engine() *engine.Engine { return &b.value }

// Engine returns what a *core.Engine carries.
func Engine(e interface{ engine() *engine.Engine }) *engine.Engine { return e.engine() }

// ResultBox is what a core.Decision embeds.
type ResultBox struct{ value decide.Result }

func (b *ResultBox) result() *decide.Result { return &b.value }

// Result returns what a *core.Decision carries.
func Result(d interface{ result() *decide.Result }) *decide.Result { return d.result() }
