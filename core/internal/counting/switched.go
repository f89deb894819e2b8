package counting

import (
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
)

// switched is the backend for a test's memory store that can be made to fail. Its
// outages are a shared store's. Its slots are no leases, which would expire when the
// test moves its clock, so they are freed past the switch.
type switched struct {
	*failover
	unswitched memory
}

func newSwitched(base *failover, counters Switched, o Options) *switched {
	unswitched := guard.New(counters.Unswitched(), o.Env.Now, o.Log, guard.Observer{})
	return &switched{failover: base, unswitched: memory{store: unswitched, freed: o.Freed}}
}

func (s *switched) close(time.Time) error { return s.store.Close() }

func (s *switched) release(charge Charge, units int64) {
	s.failover.release(charge, units)
	if charge.Status == Stored {
		s.unswitched.release(charge, units)
	} else {
		s.unswitched.freed(charge.waitedFor())
	}
}
