// Package kvstore keeps counters in files, or in any cache that can get and set.
//
// File locks make each call atomic among the processes of one host, so quotas
// outlast a restart and are shared without Redis. They do not reach other hosts.
package kvstore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/store"
)

// Cache is a place for values, safe for concurrent use. Any error is an outage.
// Its methods should return when ctx ends, or else bound their own time.
type Cache interface {
	// Get returns nil and no error for a key that it does not have.
	Get(ctx context.Context, key string) ([]byte, error)
	// Set keeps a value at least until expires, which is always in the future.
	Set(ctx context.Context, key string, value []byte, expires time.Time) error
}

// Store is the key-value store.
type Store struct {
	// Dir holds the locks, and without a Cache the counters too. Processes that
	// share counters name the same one. It is created if it is missing.
	Dir string
	// Cache holds the counters. Default: one file each, in Dir.
	Cache Cache
	// MaxKeys bounds the number of those files. Default: 100,000.
	MaxKeys int
}

// Validate reports a setting that cannot work. It touches no file.
func (s Store) Validate() error {
	switch {
	case s.Dir == "":
		return errors.New("the directory is missing; add one, as in dir: /var/lib/app/limits")
	case s.MaxKeys < 0:
		return fmt.Errorf("MaxKeys is %d; set at least 1, or 0 for the default", s.MaxKeys)
	case s.MaxKeys > 0 && s.Cache != nil:
		return errors.New("MaxKeys bounds only the files; remove it, and bound your Cache itself")
	}
	return nil
}

// Check accepts every algorithm.
func (Store) Check(*algorithm.Algorithm) error { return nil }

// KeepsLeases implements store.Leaser.
func (Store) KeepsLeases() {}

// Open fails if the directory cannot be written to, or has another user's files
// that this one cannot read.
func (s Store) Open(env store.Env) (store.Counters, error) {
	if err := s.Validate(); err != nil {
		return nil, err
	}
	if err := prepare(s.Dir); err != nil {
		return nil, fmt.Errorf("%w; name a directory that this user can write to", err)
	}
	shared, err := openSharing(s.Dir)
	if err != nil {
		return nil, err
	}
	c := &counters{now: env.Now, cache: s.Cache, locks: newLocks(s.Dir, shared, env.Logger)}
	c.overrideFile = &overrideFile{path: filepath.Join(s.Dir, overridesName), locks: c.locks}
	if s.Cache != nil {
		return c, nil
	}
	files := newDirectory(s.Dir, cmp.Or(s.MaxKeys, 100_000), c.locks, env.Now)
	c.cache = files
	return fileCounters{c, files}, nil
}

func prepare(dir string) error {
	if err := os.MkdirAll(dir, dirMode); err != nil {
		return err
	}
	probe, err := os.CreateTemp(dir, "ratelimit-probe-")
	if err != nil {
		return err
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// keyPrefix and keyOf are part of the stored format.
const keyPrefix = "ratelimit-v1-"

func keyOf(op *store.Op) string {
	sum := sha256.Sum256(append(binary.BigEndian.AppendUint64(nil, op.Counter), op.Key...))
	return keyPrefix + hex.EncodeToString(sum[:16])
}

// sideBySide is how many counters of a large Adjust are changed at a time.
const sideBySide = 8

type counters struct {
	*overrideFile
	now   func() int64
	cache Cache
	locks *locks
}

func (c *counters) Apply(ctx context.Context, verb store.Verb, ops []store.Op) (err error) {
	if verb == store.Adjust && len(ops) > sideBySide {
		c.adjustEach(ctx, ops)
		return nil
	}
	keys := make([]string, len(ops))
	for i := range ops {
		keys[i] = keyOf(&ops[i])
	}
	for range 3 {
		err = c.attempt(ctx, verb, keys, ops)
		if !errors.Is(err, errLockLost) {
			break
		}
	}
	stuck, ok := errors.AsType[stuckError](err)
	if !ok {
		return err
	}
	// The other stripes are well, and only a Take needs all its ops at once.
	for i := range ops {
		if stripeOf(keys[i]) == stuck.stripe {
			ops[i].Err = err
		} else if verb == store.Adjust || verb == store.Reset {
			ops[i].Err = cmp.Or(c.Apply(ctx, verb, ops[i:i+1]), ops[i].Err)
		}
	}
	return nil
}

// adjustEach is for the engine's large calls in the background. In one step, such a call
// would hold all the locks for as long as it takes to read and write every counter.
func (c *counters) adjustEach(ctx context.Context, ops []store.Op) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range sideBySide {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < len(ops); i = int(next.Add(1)) - 1 {
				// The engine could not catch a panic in this goroutine.
				if err := guard.ApplySafely(ctx, c, store.Adjust, ops[i:i+1]); err != nil {
					ops[i].Err = err
				}
			}
		})
	}
	workers.Wait()
}

// Timeout implements store.Timed.
func (*counters) Timeout() time.Duration { return maxWait }

// ShardOf returns the op's stripe of the locks.
func (c *counters) ShardOf(op *store.Op) int { return stripeOf(keyOf(op)) }

// attempt locks the keys, and then loads, computes and saves their counters.
func (c *counters) attempt(ctx context.Context, verb store.Verb, keys []string, ops []store.Op) error {
	held, err := c.locks.acquire(keys...)
	if err != nil {
		return guard.NotRun(err)
	}
	defer held.release()
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()

	before := make([]entry, len(ops))
	for i, key := range keys {
		value, err := c.cache.Get(ctx, key)
		if err != nil {
			return guard.NotRun(err)
		}
		before[i] = decode(value, ops[i].Rule.Algorithm.KeepsLog)
		ops[i].Loaded = before[i].state
	}
	now := c.now()
	store.Compute(verb, ops, now)
	if !held.intact() {
		return guard.NotRun(errLockLost)
	}
	return c.save(ctx, keys, ops, before, now)
}

// save writes all the outcomes, or puts back what it can.
func (c *counters) save(ctx context.Context, keys []string, ops []store.Op, before []entry, now int64) error {
	var saved []int
	for i := range ops {
		out := &ops[i].Outcome
		staysAbsent := out.Expires <= now && before[i].expires == 0
		if !out.Write || staysAbsent {
			continue
		}
		if err := c.set(ctx, keys[i], entry{out.State, out.Expires}, now); err != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxWait) // the time may be what has run out
			defer cancel()
			for _, j := range saved {
				_ = c.set(ctx, keys[j], before[j], now) // the first error is the one to tell
			}
			return err
		}
		saved = append(saved, i)
	}
	return nil
}

// set deletes an entry that is over. A Cache cannot, and gets an empty one.
func (c *counters) set(ctx context.Context, key string, e entry, now int64) error {
	const grace = time.Minute // for a cache whose clock is coarse, or ahead
	if e.expires <= now {
		if files, ok := c.cache.(*directory); ok {
			return files.remove(key)
		}
		e = entry{}
	}
	left := time.Duration(max(e.expires-now, 0)) * time.Microsecond
	return c.cache.Set(ctx, key, e.encode(), time.Now().Add(left+grace))
}

func (c *counters) Close() error { return nil }

// fileCounters adds what only the directory cache has.
type fileCounters struct {
	*counters
	files *directory
}

// Stats reports the files that this process knows of.
func (c fileCounters) Stats() store.Stats { return store.Stats{Keys: c.files.count.Load()} }

func (c fileCounters) Close() error {
	c.files.close()
	return nil
}
