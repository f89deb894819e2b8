// Package journal remembers what one process has admitted and rejected in the last
// hour, in bounded memory.
//
// This file counts requests by the minute, rejections.go keeps who was rejected and by which
// counter, and heaviest.go who was admitted most.
package journal

import (
	"crypto/rand"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Minutes is how far back a journal goes.
	Minutes = 60
	minute  = 60_000_000

	stripes = 8
)

// Journal is safe for concurrent use.
type Journal struct {
	// ID tells it from those of all other processes.
	ID      string
	Started time.Time
	// Shared says that its summary is being written to the store.
	Shared atomic.Bool

	now func() int64
	// admitted is written by every request, so it has no lock, and is spread over stripes.
	// Each cell has its minute's number in the upper 32 bits, and its count in the lower.
	admitted [kinds][stripes][Minutes]atomic.Uint64

	mu       sync.Mutex
	rejected [kinds][Minutes]count
	// undone is the rejected requests that an earlier middleware had admitted.
	undone  [Minutes]count
	clients ranking[who, []*Rejection]
	// bans has the latest rejection under each, by its counter's hash.
	bans map[uint64]*Rejection

	addresses, networks ranking[netip.Prefix, struct{}]
	identities          ranking[string, struct{}]
}

// Kind is where a decision was asked for.
type Kind uint8

// The kinds.
const (
	Request    Kind = iota // in a middleware
	Take                   // by Take or Wait
	Identified             // in a later middleware, the first to know the request's identity
	kinds
)

// count is of one period, which it names.
type count struct{ period, n int64 }

func (c *count) add(period, n int64) {
	if c.period != period {
		*c = count{period: period}
	}
	c.n += n
}

func (c count) in(period int64) int64 {
	if c.period != period {
		return 0
	}
	return c.n
}

// New returns an empty journal.
func New(now func() int64) *Journal {
	return &Journal{ID: rand.Text(), now: now, Started: time.UnixMicro(now()), bans: map[uint64]*Rejection{}}
}

// Admitted counts a request at the time of its check, which may be zero. hash spreads the
// writers. If it returns a weight above zero, the request is a sample for Weigh.
func (j *Journal) Admitted(kind Kind, now int64, hash uint64) (weight int64) {
	if now == 0 {
		now = j.now()
	}
	period := uint64(now / minute)
	cell := &j.admitted[kind][hash%stripes][period%Minutes]
	for {
		value := cell.Add(1)
		if value>>32 == period {
			return sample(uint32(value))
		}
		// A cell that still has an earlier hour's minute starts again at one.
		if cell.CompareAndSwap(value, period<<32|1) {
			return 1
		}
	}
}
