// Package clock tells the time in microseconds since the Unix epoch.
package clock

import (
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"
)

// Microseconds returns a function that reads the clock, or the system's if nil.
func Microseconds(clock clockwork.Clock) func() int64 {
	if clock != nil {
		return func() int64 { return clock.Now().UnixMicro() }
	}
	c := &systemClock{started: time.Now()}
	c.offset.Store(c.started.UnixMicro())
	return c.now
}

// systemClock reads the monotonic clock, which costs half of what time.Now does
// ("One decision" in examples/bench), and looks at the wall clock once a second
// to follow its steps.
type systemClock struct {
	started           time.Time
	offset, nextCheck atomic.Int64
}

func (c *systemClock) now() int64 {
	elapsed := time.Since(c.started).Microseconds()
	if elapsed >= c.nextCheck.Load() {
		c.nextCheck.Store(elapsed + time.Second.Microseconds())
		wall := time.Now()
		offset := wall.UnixMicro() - wall.Sub(c.started).Microseconds()
		// A smaller difference is the jitter of reading two clocks.
		if step := offset - c.offset.Load(); max(step, -step) > time.Millisecond.Microseconds() {
			c.offset.Store(offset)
		}
	}
	return c.offset.Load() + elapsed
}

// Seconds converts microseconds to whole seconds. It rounds up, so that a client
// who waits that long has waited long enough.
func Seconds(microseconds int64) int64 {
	const second = 1_000_000
	return (microseconds + second - 1) / second
}

// Duration converts microseconds.
func Duration(microseconds int64) time.Duration {
	return time.Duration(microseconds) * time.Microsecond
}
