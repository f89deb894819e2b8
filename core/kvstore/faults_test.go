package kvstore

import (
	"io/fs"
	"os"
	"syscall"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/testlog"
	"github.com/ratelimit/ratelimit/core/store"
)

// open returns counters, and a function that takes one unit of five.
func open(t *testing.T, log *testlog.Log) (fileCounters, func() (int64, error)) {
	c, err := Store{Dir: t.TempDir()}.Open(store.Env{Now: func() int64 { return 1 }, Logger: log.Logger()})
	require.NoError(t, err)
	return c.(fileCounters), func() (int64, error) {
		ops := []store.Op{{Cost: 1, Rule: &algorithm.Rule{Algorithm: algorithm.FixedWindow, Limit: 5, Capacity: 5, Interval: 1000}}}
		err := c.Apply(t.Context(), store.Take, ops)
		return ops[0].Outcome.Remaining, err
	}
}

func TestNoLockSupport(t *testing.T) {
	log := &testlog.Log{}
	c, take := open(t, log)
	c.locks.tryLock = func(*flock.Flock) (bool, error) { return false, syscall.ENOLCK }
	answers := make(chan int64)
	for range 5 {
		go func() {
			left, err := take()
			assert.NoError(t, err)
			answers <- left
		}()
	}
	assert.ElementsMatch(t, []int64{0, 1, 2, 3, 4}, []int64{<-answers, <-answers, <-answers, <-answers, <-answers})
	assert.Equal(t, 1, log.Count("the file system has no locks"))
}

func TestAFullDiskKeepsTheOldValue(t *testing.T) {
	c, take := open(t, &testlog.Log{})
	_, err := take()
	require.NoError(t, err)
	c.files.write = func(name string, value []byte, mode fs.FileMode) error {
		require.NoError(t, os.WriteFile(name, value[:5], mode))
		return &fs.PathError{Op: "write", Path: name, Err: syscall.ENOSPC}
	}
	_, err = take()
	require.ErrorIs(t, err, store.ErrFull)
	c.files.write = os.WriteFile
	left, err := take()
	require.NoError(t, err)
	assert.EqualValues(t, 3, left)
}

// FuzzStoredState checks that no value is misread, and that no state that a value
// can hold breaks an algorithm.
func FuzzStoredState(f *testing.F) {
	f.Add([]byte("foreign"), int64(5), int64(2), int64(0), int64(1))
	f.Add(entry{expires: 7}.encode(), int64(1<<53-1), int64(1<<53-1), int64(1<<53-1), int64(1e12))
	f.Fuzz(func(t *testing.T, value []byte, time, count, extra, limit int64) {
		if e := decode(value, true); e.state.Log != nil {
			require.Equal(t, value, e.encode())
		}
		record, limit := algorithm.Record{Time: time, Count: count, Extra: extra}, min(max(limit, 1), 1e12)
		stored := entry{state: algorithm.State{Record: record, Log: []algorithm.Record{{Time: extra, Count: time, Extra: count}, record}}}.encode()
		for _, a := range algorithm.Builtin() {
			r, s := &algorithm.Rule{Algorithm: a, Limit: limit, Capacity: limit, Interval: 1e6, MaxLockout: 1e7}, decode(stored, a.KeepsLog).state
			require.GreaterOrEqual(t, a.Step(r, s, 2e15, 1).Remaining, int64(0))
			require.True(t, a.Adjust(r, s, 2e15, time, -1).Allowed)
		}
	})
}
