package kvstore_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gofrs/flock"
	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/testlog"
	"github.com/ratelimit/ratelimit/core/kvstore"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/store"
)

// With holdLocks set, the test binary is another process that holds all the locks.
const holdLocks = "KVSTORE_TEST_HOLD_LOCKS"

func TestMain(m *testing.M) {
	if dir := os.Getenv(holdLocks); dir != "" {
		var locks []*flock.Flock
		for i := range 64 {
			locks = append(locks, flock.New(filepath.Join(dir, fmt.Sprintf("ratelimit-%02d.lock", i))))
			if err := locks[i].Lock(); err != nil {
				panic(err)
			}
		}
		fmt.Println("holding")
		time.Sleep(time.Minute)
		fmt.Println(len(locks))
		return
	}
	goleak.VerifyTestMain(m)
}

type service struct {
	*core.Engine
	t     *testing.T
	clock *clockwork.FakeClock
	log   *testlog.Log
}

var twoThenRejected = []core.Outcome{core.Allowed, core.Allowed, core.Rejected}

func start(t *testing.T, s store.Store) service {
	clock, log := clockwork.NewFakeClockAt(time.UnixMicro(0x0006_0000_0000_0000)), &testlog.Log{}
	engine, err := core.New(core.Config{Store: s, Clock: clock, Logger: log.Logger(), OnStoreFailure: core.FailDeny, Policies: map[string]core.Policy{
		"p":    {Rate: "2/second", Key: []string{"identity"}},
		"year": {Rate: "2/366 days", Key: []string{"ip"}},
	}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, engine.Close()) })
	return service{engine, t, clock, log}
}

func user(id string) core.Subject {
	return core.Subject{Identity: core.Identity{ID: id}, IP: netip.MustParseAddr("192.0.2.1")}
}

func (s service) outcomes(n int, id string, policies ...string) (outcomes []core.Outcome) {
	for range n {
		d, err := s.Take(context.Background(), user(id), policies...)
		assert.NoError(s.t, err)
		outcomes = append(outcomes, d.Outcome)
	}
	return outcomes
}

func (s service) left(id, policy string) int64 {
	d, err := s.Peek(context.Background(), user(id), policy)
	require.NoError(s.t, err)
	return slices.Collect(d.Quotas())[0].Remaining
}

func glob(t *testing.T, dir, pattern string) []string {
	names, err := filepath.Glob(filepath.Join(dir, pattern))
	require.NoError(t, err)
	return names
}

// mapCache is a user's cache, with a function that runs before each call.
type mapCache struct {
	values sync.Map
	hook   func(set bool, expires time.Time) error
}

func (c *mapCache) Get(_ context.Context, key string) ([]byte, error) {
	stored, _ := c.values.Load(key)
	value, _ := stored.([]byte)
	return value, c.hook(false, time.Time{})
}

func (c *mapCache) Set(_ context.Context, key string, value []byte, expires time.Time) error {
	err := c.hook(true, expires)
	if err == nil {
		c.values.Store(key, value)
	}
	return err
}

func TestSuite(t *testing.T) {
	limittest.TestStore(t, func(t *testing.T) store.Store { return kvstore.Store{Dir: t.TempDir()} })
}

// Counters outlive releases, so this test's literals must never change.
func TestStoredFormat(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	start(t, kvstore.Store{Dir: dir}).outcomes(1, "ann", "p")
	value, err := os.ReadFile(filepath.Join(dir, "ratelimit-v1-18c9ecf2e83c37ac3cfb59e2f59e6759"))
	require.NoError(t, err)
	assert.Equal(t, "01"+"00060000000f4240"+"00060000000f4240"+"0000000000000001"+"0000000000000000"+"4b0571c1", fmt.Sprintf("%x", value))
	assert.FileExists(t, filepath.Join(dir, "ratelimit-24.lock"))
	for _, name := range append(glob(t, dir, "*"), dir) {
		info, err := os.Stat(name)
		require.NoError(t, err)
		assert.Zero(t, info.Mode()&0o007, "%s is open to everyone", name)
	}
}

func TestSettingsThatCannotWork(t *testing.T) {
	_, err := config.Parse("limits.yaml", []byte("default: 1/s\nstore: {type: file}"))
	require.ErrorContains(t, err, "limits.yaml:2: store: the directory is missing")
	cfg, err := config.Parse("limits.yaml", fmt.Appendf(nil, "default: 1/s\nstore: {type: file, dir: %q, maxKeys: 5}", os.DevNull))
	require.NoError(t, err)
	assert.Equal(t, kvstore.Store{Dir: os.DevNull, MaxKeys: 5}, cfg.Store)
	_, err = core.New(cfg)
	require.ErrorContains(t, err, "name a directory that this user can write to")
}

func TestAHolderThatHangsAndIsKilled(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	holder := exec.CommandContext(t.Context(), os.Args[0])
	holder.Env = append(os.Environ(), holdLocks+"="+dir)
	out, err := holder.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, holder.Start())
	_, err = bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)

	s, began := start(t, kvstore.Store{Dir: dir}), time.Now()
	var wg sync.WaitGroup
	for range 20 {
		wg.Go(func() { assert.Equal(t, []core.Outcome{core.Unavailable}, s.outcomes(1, "ann", "p", "year")) })
	}
	wg.Wait()
	assert.InDelta(t, 4*time.Second, time.Since(began), float64(time.Second), "all wait out the same 3 s")
	assert.Contains(t, s.log.String(), "a lock has been held for 3s")

	require.NoError(t, holder.Process.Kill())
	require.Error(t, holder.Wait())
	s.clock.Advance(time.Second)
	assert.Equal(t, twoThenRejected, s.outcomes(3, "ann", "p"))
}

func TestALongQueueIsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, kvstore.Store{Dir: t.TempDir(), Cache: &mapCache{hook: func(bool, time.Time) error { time.Sleep(50 * time.Millisecond); return nil }}})
		var wg sync.WaitGroup
		for range 35 {
			wg.Go(func() { assert.NotEqual(t, core.Unavailable, s.outcomes(1, "ann", "p", "year")[0]) })
		}
		wg.Wait()
	})
}

func TestALockFileDeletedInUse(t *testing.T) {
	cache, dir := &mapCache{}, t.TempDir()
	first, second := start(t, kvstore.Store{Dir: dir, Cache: cache}), start(t, kvstore.Store{Dir: dir, Cache: cache})
	cache.hook = func(bool, time.Time) error { // the first has read, and the second gets in
		cache.hook = func(bool, time.Time) error { return nil }
		require.NoError(t, os.RemoveAll(dir))
		assert.Equal(t, twoThenRejected, second.outcomes(3, "ann", "p"))
		return nil
	}
	assert.Equal(t, []core.Outcome{core.Rejected}, first.outcomes(1, "ann", "p"))
}

// common is a group that all users of a directory are in.
const common = 61003

// as runs a function with the rights of another user.
func as(t *testing.T, user int, run func()) {
	groups, err := syscall.Getgroups()
	require.NoError(t, err)
	require.NoError(t, errors.Join(syscall.Setgroups([]int{common}), syscall.Setegid(user), syscall.Seteuid(user)))
	defer func() {
		require.NoError(t, errors.Join(syscall.Seteuid(0), syscall.Setegid(0), syscall.Setgroups(groups)))
	}()
	run()
}

func TestTwoUsersShareALimitOrFailAtStartUp(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can be two users")
	}
	const ann, bob = 61001, 61002
	defer syscall.Umask(syscall.Umask(0o007))
	dir, err := os.MkdirTemp("", "kvstore") // t.TempDir is closed to other users
	require.NoError(t, err)
	defer func() { require.NoError(t, os.RemoveAll(dir)) }()
	require.NoError(t, errors.Join(os.Chown(dir, 0, common), os.Chmod(dir, 0o770)))

	var outcomes []core.Outcome
	for _, user := range []int{ann, bob, ann, bob} {
		as(t, user, func() { outcomes = append(outcomes, start(t, kvstore.Store{Dir: dir}).outcomes(1, "client", "p")...) })
	}
	assert.Equal(t, append(slices.Clip(twoThenRejected), core.Rejected), outcomes)

	counter := glob(t, dir, "ratelimit-v1-*")[0]
	var running service
	as(t, ann, func() { running = start(t, kvstore.Store{Dir: dir}) })
	require.NoError(t, os.Chown(counter, bob, bob)) // as the first release left it
	as(t, ann, func() {
		assert.Equal(t, []core.Outcome{core.Unavailable}, running.outcomes(1, "client", "p"), "an unreadable counter is not an empty one")
		_, err := core.New(core.Config{Default: core.Use("1/hour"), Store: kvstore.Store{Dir: dir}})
		assert.ErrorContains(t, err, "start the service as the file's owner once")
	})
	for _, user := range []int{bob, ann} {
		as(t, user, func() {
			assert.Equal(t, []core.Outcome{core.Rejected}, start(t, kvstore.Store{Dir: dir}).outcomes(1, "client", "p"))
		})
	}
}

func TestOneStuckLockDelaysOnlyItsOwnClientsAndOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		s := start(t, kvstore.Store{Dir: dir})
		holder := flock.New(filepath.Join(dir, "ratelimit-24.lock")) // that of ann under p
		require.NoError(t, holder.Lock())
		began := time.Now()
		var wg sync.WaitGroup
		wg.Go(func() { assert.Equal(t, []core.Outcome{core.Unavailable}, s.outcomes(1, "ann", "p", "year")) })
		synctest.Wait()
		assert.Equal(t, twoThenRejected, s.outcomes(3, "bob", "year"))
		assert.Less(t, time.Since(began), time.Second/2)
		wg.Wait()
		for range 10 {
			s.clock.Advance(time.Second)
			assert.Equal(t, []core.Outcome{core.Unavailable}, s.outcomes(1, "ann", "p"))
			assert.Equal(t, twoThenRejected, s.outcomes(3, "bob", "p"))
		}
		assert.Less(t, time.Since(began), 4*time.Second)
		assert.Zero(t, s.log.Count("the store is back"))

		require.NoError(t, holder.Unlock())
		s.clock.Advance(time.Second)
		assert.Equal(t, twoThenRejected, s.outcomes(3, "ann", "p"))
	})
}

func TestATornOrForeignValueHeals(t *testing.T) {
	dir := t.TempDir()
	s := start(t, kvstore.Store{Dir: dir})
	s.outcomes(2, "ann", "p")
	name := glob(t, dir, "ratelimit-v1-*")[0]
	whole, err := os.ReadFile(name)
	require.NoError(t, err)
	flipped := slices.Clone(whole)
	flipped[20] ^= 1
	for _, value := range [][]byte{{}, whole[:20], flipped, []byte("something else entirely, and quite long")} {
		require.NoError(t, os.WriteFile(name, value, 0o600))
		assert.Equal(t, twoThenRejected, s.outcomes(3, "ann", "p"))
	}
}

func TestAYearLongQuota(t *testing.T) {
	dir := t.TempDir()
	require.Equal(t, twoThenRejected, start(t, kvstore.Store{Dir: dir}).outcomes(3, "", "year"))
	s := start(t, kvstore.Store{Dir: dir})
	s.clock.Advance(366*24*time.Hour - time.Microsecond)
	assert.Equal(t, []core.Outcome{core.Rejected}, s.outcomes(1, "", "year"))
	s.clock.Advance(time.Microsecond)
	assert.Equal(t, twoThenRejected, s.outcomes(3, "", "year"))

	var cachedUntil time.Time
	start(t, kvstore.Store{Dir: dir, Cache: &mapCache{hook: func(set bool, expires time.Time) error {
		if set {
			cachedUntil = expires
		}
		return nil
	}}}).outcomes(1, "", "year")
	assert.WithinDuration(t, time.Now().Add(366*24*time.Hour), cachedUntil, 2*time.Minute)
}

func TestAnExpiredBoardIsSwept(t *testing.T) {
	dir := t.TempDir()
	board := func(name string, until time.Time) string {
		path := filepath.Join(dir, "ratelimit-v1-board-"+name)
		require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, `{"a": {"text": "ann", "until": %q}}`, until.Format(time.RFC3339)), 0o600))
		return path
	}
	board("servers", time.Now().Add(-time.Minute))
	live := board("resets", time.Now().Add(time.Hour))
	s := start(t, kvstore.Store{Dir: dir})
	s.outcomes(1, "ann", "p")
	s.clock.Advance(time.Minute)
	s.outcomes(1, "bob", "p")
	require.Eventually(t, func() bool { return len(glob(t, dir, "ratelimit-v1-board-*")) == 1 }, 20*time.Second, time.Millisecond)
	assert.FileExists(t, live)
}

func TestSweepAndMaxKeys(t *testing.T) {
	dir := t.TempDir()
	notOurs := filepath.Join(dir, "ratelimit-v1-notes.txt")
	require.NoError(t, os.WriteFile(notOurs, nil, 0o600))
	start(t, kvstore.Store{Dir: dir}).outcomes(1, "ann", "p", "year")
	s := start(t, kvstore.Store{Dir: dir, MaxKeys: 3})
	keys := func() int64 { stats, _ := s.Stats(); return stats.Keys }

	s.outcomes(1, "bob", "p")
	assert.Equal(t, twoThenRejected[1:], s.outcomes(2, "cy", "year", "p"), "a full store counts locally, from the stored use on")
	assert.Contains(t, s.log.String(), "which is maxKeys")
	d, err := s.Peek(t.Context(), user(""), "year")
	require.NoError(t, err)
	assert.EqualValues(t, 2, slices.Collect(d.Quotas())[0].Used, "what the stage had written is put back, and its local use delivered")
	assert.EqualValues(t, 3, keys())

	s.clock.Advance(time.Minute)
	require.Eventually(t, func() bool { return s.log.Count("the store is back") == 1 && keys() == 1 }, 20*time.Second, time.Millisecond)
	assert.Len(t, glob(t, dir, "ratelimit-v1-*"), 2)
	assert.FileExists(t, notOurs)
	assert.EqualValues(t, 0, s.left("", "year"))
}

func TestACachesErrorIsAnOutage(t *testing.T) {
	for _, failSet := range []bool{false, true} {
		s := start(t, kvstore.Store{Dir: t.TempDir(), Cache: &mapCache{hook: func(set bool, _ time.Time) error {
			return map[bool]error{failSet: errors.New("plain error")}[set]
		}}})
		assert.Equal(t, []core.Outcome{core.Unavailable}, s.outcomes(1, "ann", "p"))
		assert.Contains(t, s.log.String(), "plain error")
	}
}

func TestALargeAdjustDoesNotHoldAllTheLocks(t *testing.T) {
	var calls, sets atomic.Int64
	hang := make(chan struct{})
	cache := &mapCache{hook: func(set bool, _ time.Time) error {
		if calls.Add(1) == 1 {
			<-hang
		}
		if set {
			sets.Add(1)
		}
		return nil
	}}
	counters, err := kvstore.Store{Dir: t.TempDir(), Cache: cache}.Open(store.Env{Now: func() int64 { return 1 }})
	require.NoError(t, err)
	ops := make([]store.Op, 100)
	for i := range ops {
		ops[i] = store.Op{Counter: uint64(i), Cost: 1, Rule: &algorithm.Rule{Algorithm: algorithm.FixedWindow, Limit: 5, Capacity: 5, Interval: 1000}}
	}
	done := make(chan error)
	go func() { done <- counters.Apply(t.Context(), store.Adjust, ops) }()

	assert.Eventually(t, func() bool { return sets.Load() > 50 }, 2*time.Second, time.Millisecond, "one counter holds up no others")
	close(hang)
	require.NoError(t, <-done)
	for i := range ops {
		require.NoError(t, ops[i].Err)
		assert.EqualValues(t, 4, ops[i].Outcome.Remaining)
	}
}
