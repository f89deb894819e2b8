package pgstore

import (
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/storing/records"
)

// view is some counters as they were at one moment, and what requests have since made of them in memory.
type view struct {
	rows map[key]*row
	// now is the time that the algorithms go by, and serverTime the database's. They differ
	// only with Config.Clock.
	now, serverTime int64
}

// row returns an empty one for a counter that the table does not have.
func (v *view) row(k key) *row {
	r := v.rows[k]
	if r == nil {
		r = &row{}
		v.rows[k] = r
	}
	return r
}

// row is one counter.
type row struct {
	stored []byte
	// version is the number of the transaction that has stored it, or zero for none.
	version int64
	// state holds once stored has been parsed.
	state  algorithm.State
	parsed bool

	changed bool
	// lasts is the microseconds until the changed state expires.
	lasts int64
}

func (r *row) load(a *algorithm.Algorithm) algorithm.State {
	if !r.parsed {
		r.state, _ = records.Parse(r.stored, a.KeepsLog) // the next charge replaces a foreign value
		r.parsed = true
	}
	return r.state
}

func (r *row) set(state algorithm.State, lasts int64) {
	if lasts <= 0 {
		state = algorithm.State{}
	}
	r.state = state
	r.changed = true
	r.lasts = lasts
}
