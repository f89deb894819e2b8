package decide

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/store"
)

// Pause has rules.Pause reject an identity for some time from now, unless it does for longer already.
func (d *Decider) Pause(ctx context.Context, identity string, length time.Duration) {
	tier := rules.Pause.Base
	op := &counting.Op{Status: counting.Stored, Op: store.Op{
		Counter: tier.Counter,
		Key:     key.AppendText(nil, identity),
		Policy:  &rules.Pause.Stored,
		Rule:    &tier.Rule,
		Cost:    length.Microseconds(),
	}}
	_ = d.Counters.Adjust(ctx, []*counting.Op{op}) // it fails only once the engine is closed
}
