package memstore

import (
	"math"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

// rank orders counters for eviction, lowest first: 16 bits for the share of the
// limit used at the last write, then 48 for the expiry in milliseconds.
type rank uint64

const (
	expiryBits = 48

	shareExhausted = 1<<16 - 2
	shareRejected  = 1<<16 - 1 // a client that is being turned away goes last
)

func rankOf(rule *algorithm.Rule, out *algorithm.Outcome) rank {
	share := uint64(shareRejected)
	if out.Allowed {
		share = shareUsed(rule, out.Remaining)
	}
	expiry := milliseconds(out.Expires + 999) // rounded up, so that no counter is swept early
	return rank(expiry).withShare(share)
}

func shareUsed(rule *algorithm.Rule, remaining int64) uint64 {
	used := max(rule.Capacity-remaining, 0)
	return uint64(int64(float64(used) / float64(rule.Capacity) * shareExhausted))
}

func (r rank) share() uint64               { return uint64(r) >> expiryBits }
func (r rank) expiry() uint64              { return uint64(r) & (1<<expiryBits - 1) }
func (r rank) withShare(share uint64) rank { return rank(share<<expiryBits | r.expiry()) }
func (r rank) expired(now int64) bool      { return r.expiry() <= milliseconds(now) }

func milliseconds(micros int64) uint64 { return uint64(micros) / 1000 }

// bound is a lower bound of the expiries or the shares in a shard. It is written under
// the shard's lock, and read without. The zero value is unbounded, as in an empty shard.
type bound struct{ inverted atomic.Uint64 }

const unbounded = math.MaxUint64

func (b *bound) get() uint64  { return ^b.inverted.Load() }
func (b *bound) set(n uint64) { b.inverted.Store(^n) }

func (b *bound) lowerTo(n uint64) {
	if n < b.get() {
		b.set(n)
	}
}
