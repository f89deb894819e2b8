package series

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/internal/support/memo"
)

const (
	// uncharged is the outcome of a policy that allowed, in a stage where another refused.
	uncharged = core.ShadowRejected + 1

	// Code can give Take any number of rates. All but the first few share one name.
	maxRatesOfTake = 20
	otherRates     = "other rates"
)

// Counts is safe for concurrent use. The zero value is empty.
type Counts struct {
	sites       memo.Map[site, *counts]
	ratesOfTake atomic.Int64
	requests    [uncharged]atomic.Int64
	down        atomic.Bool
}

type site struct{ policy, route string }

type counts struct {
	outcomes    [uncharged + 1]atomic.Int64
	local, bans atomic.Int64
}

// Observer returns one that counts here, and gives the store's durations to a histogram.
func (c *Counts) Observer(storeCall func(time.Duration)) core.Observer {
	return core.Observer{
		Request:    func(outcome core.Outcome) { c.requests[outcome].Add(1) },
		Decision:   func(e core.Event) { c.Add(&e) },
		StoreCall:  storeCall,
		StoreState: func(cause error) { c.down.Store(cause != nil) },
	}
}

// Add counts a decision.
func (c *Counts) Add(e *core.Event) {
	at, known := c.sites.Get(site{e.Policy, e.Route})
	if !known {
		at = c.newSite(site{e.Policy, e.Route})
	}
	if e.Outcome == core.Allowed && !e.Charged {
		at.outcomes[uncharged].Add(1)
	} else {
		at.outcomes[e.Outcome].Add(1)
	}
	if e.Local {
		at.local.Add(1)
	}
	if e.StartedBan {
		at.bans.Add(1)
	}
}

func (c *Counts) newSite(s site) *counts {
	_, notARate := rate.Parse(s.policy) // no policy can have a rate for its name
	if s.route != "" || notARate != nil || c.ratesOfTake.Add(1) <= maxRatesOfTake {
		return c.sites.Put(s, new(counts))
	}
	if shared, known := c.sites.Get(site{policy: otherRates}); known {
		return shared
	}
	return c.sites.Put(site{policy: otherRates}, new(counts))
}

// Report is told one value of a metric, with the values of its labels.
type Report func(m *Metric, value int64, labels ...string)

// Read reports all the values. Those that an alert may go by are there from the start, as zeros:
// a series that first appears with its first event shows no increase.
func (c *Counts) Read(engine *core.Engine, report Report) {
	e := opaque.Engine(engine)
	for _, outcome := range []core.Outcome{core.Allowed, core.Rejected, core.FailedOpen, core.Unavailable} {
		report(Requests, c.requests[outcome].Load(), outcome.String())
	}
	sites := c.sitesWithZeros(e.Rules())
	readDecisions(sites, report)
	readByPolicy(sites, e.Rules(), e.Decider.Books.SlotsInUse(), report)

	report(Waiters, int64(e.Queue.Len()))
	report(Backlog, int64(e.Counters.Backlog()))
	report(FailedReloads, e.FailedReloads.Load())
	if c.down.Load() {
		report(Up, 0)
	} else {
		report(Up, 1)
	}
	if stats, ok := engine.Stats(); ok {
		report(Keys, stats.Keys)
		report(Evictions, stats.Evictions)
	}
}

// sitesWithZeros adds those of the rules to the ones that have been seen.
func (c *Counts) sitesWithZeros(set *rules.Set) map[site]*counts {
	sites, none := map[site]*counts{}, new(counts)
	lists := []*rules.RoutePolicies{set.Unmatched}
	for _, r := range set.Rules {
		lists = append(lists, r.Policies)
	}
	for _, list := range lists {
		for _, b := range list.All {
			sites[site{b.Policy.Name, list.Endpoint.Label}] = none
		}
	}
	maps.Copy(sites, c.sites.All())
	return sites
}

func readDecisions(sites map[site]*counts, report Report) {
	for s, at := range sites {
		for outcome := range uncharged + 1 {
			name := "uncharged"
			if outcome != uncharged {
				name = outcome.String()
			}
			if n := at.outcomes[outcome].Load(); n > 0 || slices.Contains([]core.Outcome{core.Allowed, core.Rejected}, outcome) {
				report(Decisions, n, s.policy, s.route, name)
			}
		}
	}
}

func readByPolicy(sites map[site]*counts, set *rules.Set, slots map[string]int64, report Report) {
	local, bans := map[string]int64{}, map[string]int64{}
	for p := range set.Policies() {
		local[p.Name] = 0
		if p.HasBan() {
			bans[p.Name] = 0
		}
		if _, used := slots[p.Name]; p.Kind == rules.Slots && !used {
			slots[p.Name] = 0
		}
	}
	for s, at := range sites {
		local[s.policy] += at.local.Load()
		if n := at.bans.Load(); n > 0 {
			bans[s.policy] += n
		}
	}
	for m, byPolicy := range map[*Metric]map[string]int64{Local: local, Bans: bans, Slots: slots} {
		for policy, n := range byPolicy {
			report(m, n, policy)
		}
	}
}
