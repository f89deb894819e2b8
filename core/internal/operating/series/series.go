// Package series counts decisions for prommetrics and otelmetrics, which read the
// counts only when they are collected.
package series

import (
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/support/memo"
)

// What each metric is.
const (
	DecisionsHelp = "Checks of a request against a policy."
	LocalHelp     = "Checks made in this process's memory, because the store was down or full."
	DurationHelp  = "Time that a request waited for the store."
	UpHelp        = "0 while the store, or a part of it, is down or full, and else 1."
	KeysHelp      = "Counters in the store, expired ones included until they are swept."
	EvictionsHelp = "Live counters dropped to stay within maxKeys."
)

// Buckets returns those of the store's duration, in seconds.
func Buckets() (bounds []float64) {
	for bound := 16e-6; len(bounds) < 10; bound *= 4 {
		bounds = append(bounds, bound)
	}
	return bounds
}

// uncharged is the outcome of a policy that allowed, in a stage where another refused.
const uncharged = core.ShadowRejected + 1

// Counts is safe for concurrent use. The zero value is empty.
type Counts struct{ sites memo.Map[site, *counts] }

type site struct{ policy, route string }

type counts struct {
	outcomes [uncharged + 1]atomic.Int64
	local    atomic.Int64
}

// Series is the labels of one count.
type Series struct{ Policy, Route, Outcome string }

// Add counts a decision.
func (c *Counts) Add(e *core.Event) {
	at, known := c.sites.Get(site{e.Policy, e.Route})
	if !known {
		at = c.sites.Put(site{e.Policy, e.Route}, new(counts))
	}
	if e.Outcome == core.Allowed && !e.Charged {
		at.outcomes[uncharged].Add(1)
	} else {
		at.outcomes[e.Outcome].Add(1)
	}
	if e.Local {
		at.local.Add(1)
	}
}

// Read returns the decisions, and by policy those that were made locally. It leaves out zeros.
func (c *Counts) Read() (decisions map[Series]int64, local map[string]int64) {
	decisions, local = map[Series]int64{}, map[string]int64{}
	for s, at := range c.sites.All() {
		for outcome := range uncharged + 1 {
			if n := at.outcomes[outcome].Load(); n > 0 && outcome == uncharged {
				decisions[Series{s.policy, s.route, "uncharged"}] = n
			} else if n > 0 {
				decisions[Series{s.policy, s.route, outcome.String()}] = n
			}
		}
		if n := at.local.Load(); n > 0 {
			local[s.policy] += n
		}
	}
	return decisions, local
}
