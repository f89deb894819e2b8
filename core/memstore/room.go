package memstore

import (
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/store"
)

// resource is something that the store has only so much of.
type resource int

const (
	keys resource = iota
	logBytes
	resources
)

type amounts [resources]int64

// settings name the limits in a policy file.
var settings = [resources]string{keys: "maxKeys", logBytes: "maxLogBytes"}

const (
	// A policy that gains this fraction of a limit while the store is full counts
	// as flooded. It also keeps that much.
	allowanceOneIn = 16
	// The allowances together may pass a limit by this fraction.
	excessOneIn = 4
)

// room keeps the store within its limits. A policy that is being flooded pays for
// all the room that is needed, so that its flood costs no other policy a counter.
//
// When the store first fills up, nobody can tell which policy that is. So each may grow
// by an allowance beyond the limit, and the first to use its allowance up is flooded.
type room struct {
	limit     amounts
	used      [resources]atomic.Int64
	evictions atomic.Int64
	log       *logbook.Log
	// tight is false once there has been plenty again, which ends all floods.
	tight [resources]atomic.Bool

	adding sync.Mutex
	groups atomic.Pointer[[]*group]

	mu sync.Mutex
	// swept is the millisecond in which nothing expired was left.
	swept uint64
	ranks []uint64 // scratch space for evict
}

func (r *room) all() []*group {
	if groups := r.groups.Load(); groups != nil {
		return *groups
	}
	return nil
}

// addGroup is called by one at a time.
func (r *room) addGroup(p store.Policy, shards int) *group {
	g := &group{id: p.ID, name: p.Name, order: len(r.all()), shards: make([]atomic.Pointer[shard], shards)}
	groups := append(r.all(), g)
	r.groups.Store(&groups)
	return g
}

func (r *room) lacks(of resource, n int64) bool { return r.used[of].Load()+n > r.limit[of] }

// account notes how a shard has changed. The caller holds its lock.
func (r *room) account(s *shard, before amounts) {
	for of, amount := range s.amounts() {
		if change := amount - before[of]; change != 0 {
			s.group.used[of].Add(change)
			used := r.used[of].Add(change)
			if change < 0 && used < r.limit[of]/2 {
				r.tight[of].Store(false)
			}
		}
	}
}

// make drops counters until n more fit, as g is growing by some amount.
func (r *room) make(g *group, of resource, n, growth, now int64) {
	if evicted := r.drop(g, of, n, growth, now); evicted != nil {
		r.log.Seldom(slog.LevelWarn, evicted.name, "the memory store is full, so it drops live counters of this policy and their clients start afresh; "+
			"limit by address what clients can flood, or raise "+settings[of])
	}
}

func (r *room) drop(g *group, of resource, n, growth, now int64) (evicted *group) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.tight[of].Swap(true) {
		for _, other := range r.all() {
			other.grown[of] = 0
			other.flooded[of] = false
		}
	}
	for r.lacks(of, n) {
		if s := r.withExpired(now); s != nil {
			r.sweep(s, now)
			continue
		}
		payer := r.payer(g, of, n)
		if payer == nil {
			g.grown[of] += growth
			break
		}
		s, share := payer.lightest()
		if s == nil {
			break
		}
		if r.evict(s, share, now) {
			evicted = payer
		}
	}
	return evicted
}

func (r *room) withExpired(now int64) *shard {
	if r.swept == milliseconds(now) {
		return nil
	}
	for _, g := range r.all() {
		if s := g.withExpired(now); s != nil {
			return s
		}
	}
	r.swept = milliseconds(now)
	return nil
}

// payer returns the group that has to give up counters for g, or nil while it is
// too early to tell which is being flooded.
func (r *room) payer(g *group, of resource, n int64) (payer *group) {
	limit := r.limit[of]
	allowance := limit / allowanceOneIn
	size := func(g *group) int64 { return g.used[of].Load() }

	largest := g
	var largestFlooded *group
	for _, other := range r.all() {
		canPay := other.flooded[of] && size(other) > allowance
		if canPay && (largestFlooded == nil || size(other) > size(largestFlooded)) {
			largestFlooded = other
		}
		if size(other) > size(largest) {
			largest = other
		}
	}

	fillsTheStore := size(g)+n > limit
	spentItsAllowance := g.grown[of] > allowance && size(g) > allowance
	switch {
	case largestFlooded != nil:
		payer = largestFlooded
	case fillsTheStore || spentItsAllowance:
		payer = g
	case r.used[of].Load()+n > limit+limit/excessOneIn:
		payer = largest
	default:
		return nil
	}
	payer.flooded[of] = true
	return payer
}

// sweep drops a shard's expired counters.
func (r *room) sweep(s *shard, now int64) {
	s.Lock()
	defer s.Unlock()
	before := s.amounts()
	s.sweep(now)
	r.account(s, before)
}

// evict drops the lowest counters of a shard that was chosen for a share. It reports
// false if a sweep has freed something instead, or has shown that share to be stale.
func (r *room) evict(s *shard, share uint64, now int64) bool {
	s.Lock()
	defer s.Unlock()
	before := s.amounts()
	defer r.account(s, before)
	s.sweep(now)
	if s.amounts() != before || s.used == 0 || s.lightest.get() > share {
		return false
	}
	r.ranks = s.evict(r.ranks[:0])
	r.evictions.Add(before[keys] - int64(s.used))
	return true
}
