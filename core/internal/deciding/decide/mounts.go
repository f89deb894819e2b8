package decide

import (
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// Mounts is what is known of an engine's middlewares. Only mounting changes it.
type Mounts struct {
	// Count is the number of places where one is mounted, and WithExchange of those
	// whose framework tells which request they are part of.
	Count, WithExchange   atomic.Int64
	BeforeAuth, AfterAuth atomic.Bool
	// Routers has, by a router's address, which of its patterns take any method.
	Routers sync.Map
}

// LimitList is the arguments of one Limit.
type LimitList struct {
	// Site stands in for the endpoint where the router names none.
	Site *rules.Endpoint

	entries []string
	latest  atomic.Pointer[compiledList]
}

type compiledList struct {
	set  *rules.Set
	list []rules.Binding
}

// Under returns the policies that the arguments stand for under these rules.
func (l *LimitList) Under(set *rules.Set) ([]rules.Binding, error) {
	latest := l.latest.Load()
	if latest != nil && latest.set == set {
		return latest.list, nil
	}
	list, err := set.LimitList(l.entries)
	if err == nil {
		l.latest.Store(&compiledList{set, list})
	}
	return list, err
}
