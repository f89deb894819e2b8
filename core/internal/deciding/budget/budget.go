// Package budget bounds the memory that is held for the bodies and messages of requests that wait.
package budget

import "sync"

// The bounds, in bytes.
const (
	// InAll is for all clients together.
	InAll = 64 << 20
	// PerClient leaves room for others, whatever one client sends.
	PerClient = InAll / 4
	// PerBody is the longest body that is read before a wait.
	PerBody = 1 << 20
	// Small is the size that always fits, and is not counted. The request's own goroutine takes as much.
	Small = 8 << 10
)

// Budget counts the bytes that are reserved. The zero value has none, and is safe for concurrent use.
type Budget struct {
	mu       sync.Mutex
	total    int64
	byClient map[string]int64
}

// Reservation is one request's part of a Budget. It is safe for concurrent use, and a nil one is empty.
type Reservation struct {
	budget *Budget
	client string
	// size is guarded by the budget's lock.
	size int64
}

// Reserve returns nil if there is no room for so many bytes.
func (b *Budget) Reserve(client string, size int64) *Reservation {
	r := &Reservation{budget: b, client: client}
	if !r.GrowTo(size) {
		return nil
	}
	return r
}

func (b *Budget) add(client string, size int64) {
	if b.byClient == nil {
		b.byClient = map[string]int64{}
	}
	b.total += size
	b.byClient[client] += size
	if b.byClient[client] == 0 {
		delete(b.byClient, client)
	}
}

// GrowTo reports whether there is room for a size, and if so reserves it. r must not be nil.
func (r *Reservation) GrowTo(size int64) bool {
	if size <= Small {
		return true
	}
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	more := max(size-r.size, 0)
	if b.total+more > InAll || b.byClient[r.client]+more > PerClient {
		return false
	}
	b.add(r.client, more)
	r.size += more
	return true
}

// ShrinkTo gives back all that is above a size.
func (r *Reservation) ShrinkTo(size int64) {
	if r == nil {
		return
	}
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	if size < r.size {
		r.budget.add(r.client, size-r.size)
		r.size = size
	}
}

// Release gives back all that is left.
func (r *Reservation) Release() { r.ShrinkTo(0) }
