package backlog

import (
	"log/slog"
	"math"

	"github.com/ratelimit/ratelimit/core/store"
)

// This file keeps the backlog within its bound.

const (
	// MaxEntries is as many counters as the local copy holds.
	MaxEntries = 1_000_000
	// sampleSize entries are looked at to find one to drop.
	sampleSize = 16
)

func (b *Backlog) add(e *entry) {
	b.sweepSome()
	if len(b.entries) >= MaxEntries {
		b.remove(b.leastWorthKeeping())
		b.log.Seldom(slog.LevelWarn, "", "the backlog is full, so the store will not learn of some clients' use, the smallest first; bring the store back")
	}
	if b.entries == nil {
		b.entries = map[uint64]*entry{}
	}
	b.entries[e.hash] = e
	b.size.Add(1)
}

func (b *Backlog) remove(e *entry) {
	if b.entries[e.hash] != e {
		return
	}
	for _, c := range e.changes {
		c.pending = false
	}
	e.changes = nil
	e.doubt = 0
	delete(b.entries, e.hash)
	b.sender.Remove(e)
	if b.size.Add(-1) == 0 {
		b.entries = nil // a map never shrinks
	}
}

// sweepSome looks at two entries for each that is added. So in a long outage those whose
// windows have ended do not pile up.
func (b *Backlog) sweepSome() {
	left := 2
	for _, e := range b.entries { // a range over a map starts at a random place
		e.tidy()
		left--
		if left == 0 {
			return
		}
	}
}

// leastWorthKeeping draws some entries, and takes the policy that most of them have, which
// is the one being flooded. Of those it returns the smallest share of a limit. So a
// flood costs no other policy its backlog, and no client a used-up quota.
func (b *Backlog) leastWorthKeeping() *entry {
	sample := make([]*entry, 0, sampleSize)
	perPolicy := map[*store.Policy]int{}
	var flooded *store.Policy
	for _, e := range b.entries {
		perPolicy[e.policy]++
		if perPolicy[e.policy] > perPolicy[flooded] {
			flooded = e.policy
		}
		sample = append(sample, e)
		if len(sample) == sampleSize {
			break
		}
	}

	var least *entry
	for _, e := range sample {
		if e.policy == flooded && (least == nil || e.share() < least.share()) {
			least = e
		}
	}
	return least
}

// share returns the part of its limit that an entry has. One that is in the client's
// favour is worth more than any use.
func (e *entry) share() float64 {
	var units int64
	for _, c := range e.changes {
		units += c.units
	}
	if units <= 0 {
		return math.Inf(1)
	}
	return float64(units) / float64(e.rule.Capacity)
}
