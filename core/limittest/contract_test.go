package limittest_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/store"
)

// mapStore is written from the contract alone. It loads no state that has expired.
type mapStore struct {
	saved *sync.Map // of algorithm.Outcome
	// newLock is called for each engine, and between is the time that a call spends under it.
	newLock func() *sync.Mutex
	between time.Duration
}

func (mapStore) Check(*algorithm.Algorithm) error { return nil }
func (mapStore) KeepsLeases()                     {}

func (s mapStore) Open(env store.Env) (store.Counters, error) {
	return mapCounters{mapStore: s, lock: s.newLock(), now: env.Now}, nil
}

type mapCounters struct {
	mapStore
	lock *sync.Mutex
	now  func() int64
}

func (c mapCounters) Apply(_ context.Context, verb store.Verb, ops []store.Op) error {
	c.lock.Lock()
	defer c.lock.Unlock()
	name := func(op store.Op) string { return fmt.Sprintf("%d %s", op.Counter, op.Key) }
	now := c.now()
	for i, op := range ops {
		ops[i].Loaded = algorithm.State{}
		if saved, ok := c.saved.Load(name(op)); ok && saved.(algorithm.Outcome).Expires > now {
			ops[i].Loaded = saved.(algorithm.Outcome).State
		}
	}
	store.Compute(verb, ops, now)
	time.Sleep(c.between)
	for _, op := range ops {
		switch {
		case op.Outcome.Write && op.Outcome.Expires > now:
			c.saved.Store(name(op), op.Outcome)
		case op.Outcome.Write:
			c.saved.Delete(name(op))
		}
	}
	return nil
}

func (mapCounters) Close() error { return nil }

func TestAStoreNeedNotLoadWhatHasExpired(t *testing.T) {
	limittest.TestStore(t, func(t *testing.T) store.Store {
		t.Parallel() // which the suite allows, by asking for one store in each test
		return mapStore{saved: new(sync.Map), newLock: sync.OnceValue(func() *sync.Mutex { return new(sync.Mutex) })}
	})
}

// The suite has to fail here, so it runs in a process of its own.
func TestAStoreNeedsALockBetweenEngines(t *testing.T) {
	if os.Getenv("RUN_FAULTY_STORE") != "" {
		limittest.TestStore(t, func(*testing.T) store.Store {
			return mapStore{saved: new(sync.Map), newLock: func() *sync.Mutex { return new(sync.Mutex) }, between: 50 * time.Microsecond}
		})
		return
	}
	cmd := exec.Command(os.Args[0], "-test.run", t.Name()+"/exact_between_engines")
	cmd.Env = append(os.Environ(), "RUN_FAULTY_STORE=yes")
	out, err := cmd.CombinedOutput()
	assert.Error(t, err)
	assert.Contains(t, string(out), "lock the counters against all engines")
}
