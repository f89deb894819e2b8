// Package remote has what the stores on a server do alike, around their batches: they remember
// rejections (rejections.go), and hand on a reply that comes late (late.go).
package remote

import (
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/store"
)

// Penalises reports whether a rejection has changed its counter.
func Penalises(ops []store.Op) bool {
	return slices.ContainsFunc(ops, func(op store.Op) bool { return op.Outcome.Write && !op.Outcome.Allowed })
}

// CheckTimeout reports a timeout that a batcher cannot go by.
func CheckTimeout(timeout time.Duration) error {
	if timeout < time.Millisecond || timeout > time.Minute {
		return fmt.Errorf("a timeout of %v is out of range; use 1ms to 1m", timeout)
	}
	return nil
}

// SetupError marks a failure that will not end by itself. fix says what is wrong, and what to do.
func SetupError(fix string, cause error) error {
	return fmt.Errorf("%w: %s: %w", store.ErrSetup, fix, cause)
}
