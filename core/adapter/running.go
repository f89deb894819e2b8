package adapter

import (
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
)

// running finds a request's state by its exchange. Unlike the context, that costs
// no allocation ("Gin middleware" in examples/bench), and no middleware can lose it.
var running runningRequests

const bucketBits = 12

type runningRequests [1 << bucketBits]bucket

// bucket is a list of requests, the latest first.
type bucket struct {
	mu    sync.Mutex
	first atomic.Pointer[request]
}

type link struct {
	key    uintptr
	engine *decide.Engine
	use    uint64
	next   *request
}

// bucketOf spreads addresses by Fibonacci hashing.
func (all *runningRequests) bucketOf(key uintptr) *bucket {
	return &all[uint64(key)*0x9e3779b97f4a7c15>>(64-bucketBits)]
}

func (all *runningRequests) find(key uintptr, e *decide.Engine) handle {
	b := all.bucketOf(key)
	if b.first.Load() == nil {
		return handle{}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for s := b.first.Load(); s != nil; s = s.running.next {
		if s.running.key == key && s.running.engine == e {
			return handle{s, s.running.use}
		}
	}
	return handle{}
}

func (all *runningRequests) add(key uintptr, e *decide.Engine, h handle) {
	b := all.bucketOf(key)
	b.mu.Lock()
	h.running = link{key, e, h.use, b.first.Load()}
	b.first.Store(h.request)
	b.mu.Unlock()
}

func (all *runningRequests) remove(s *request) {
	b := all.bucketOf(s.running.key)
	b.mu.Lock()
	if before := b.first.Load(); before == s {
		b.first.Store(s.running.next)
	} else {
		for before.running.next != s {
			before = before.running.next
		}
		before.running.next = s.running.next
	}
	s.running.next = nil
	b.mu.Unlock()
}
