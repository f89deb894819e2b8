// Package recorder puts decided stages into the journal, which is what the admin page shows.
package recorder

import (
	"slices"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/period"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/counter"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/store"
)

// Note tells the journal of a request's latest stage. A request counts as admitted from its
// first check on, unless a later stage rejects it.
func Note(j *journal.Journal, counters counter.Access, req *decide.Request, bindings []rules.Binding, result *decide.Result) {
	kind := journal.Take
	if req.ReportsStatus {
		kind = journal.Request
	}
	switch first := result.StageStart(); {
	case !result.Allows():
		noteRejection(j, counters, kind, req, bindings, result)
	case first == result.Len():
	case first == 0:
		if weight := j.Admitted(kind, result.At(0).Now, result.At(0).Hash); weight > 0 {
			j.Weigh(sourceOf(req, true, true), weight)
			result.At(0).Sample = decide.Sample{Weight: int32(weight), WithIdentity: req.Identity.ID != ""}
		}
	case req.Identity.ID != "" && !wasIdentified(result):
		if weight := j.Admitted(journal.Identified, result.At(first).Now, result.At(first).Hash); weight > 0 {
			j.Weigh(sourceOf(req, false, true), weight)
			result.At(first).Sample = decide.Sample{Weight: int32(weight), WithIdentity: true}
		}
	}
}

// wasIdentified reports whether an earlier stage has counted the request by its identity.
func wasIdentified(r *decide.Result) bool {
	for i := range r.StageStart() {
		if ch := r.At(i); ch.Tier.Policy.AfterAuth && !ch.Withdrawn() {
			return true
		}
	}
	return false
}

func sourceOf(req *decide.Request, withAddress, withIdentity bool) (s journal.Source) {
	if withAddress && req.Addr.IsValid() {
		s.Address = req.AddressAsCounted()
		s.Network = key.NetworkOf(req.Addr, req.Rules.IPv6Prefix)
	}
	if withIdentity {
		s.Identity = req.Identity.ID
	}
	return s
}

func noteRejection(j *journal.Journal, counters counter.Access, kind journal.Kind, req *decide.Request, bindings []rules.Binding, result *decide.Result) {
	ch := longestHoldUp(result)
	event := journal.Event{
		Kind:           kind,
		AdmittedBefore: result.StageStart() > 0,
		IP:             req.AddressAsCounted().Addr(),
		Identity:       req.Identity.ID,
		Plan:           req.Identity.Plan,
		Hash:           ch.Hash,
		Route:          req.Route,
		Why:            why(result, ch),
		Rate:           ch.Tier.Rate,
		Wait:           result.RetryAfter(),
		Banned:         ch.Banned,
	}
	for i := range result.StageStart() {
		if s := result.At(i).Sample; s.Weight > 0 {
			j.Weigh(sourceOf(req, i == 0, s.WithIdentity), -int64(s.Weight))
		}
	}
	if !j.Rejected(&event) {
		j.Keep(&event, rejectionOf(counters, req, bindings, ch))
	}
}

func rejectionOf(counters counter.Access, req *decide.Request, bindings []rules.Binding, ch *decide.Check) *journal.Rejection {
	id, p := &req.Identity, ch.Tier.Policy
	client := journal.Client{IP: req.AddressAsCounted().Addr(), Identity: id.ID, Plan: id.Plan, Attrs: id.Attrs, Anchor: period.FormatAnchor(id.Anchor)}
	r := &journal.Rejection{Client: client.Bounded(), Policy: p.Name, Slots: p.Kind == rules.Slots, Local: ch.Source == decide.FromLocal}

	i := slices.IndexFunc(bindings, func(b rules.Binding) bool { return b.Policy == p })
	if i < 0 || p.Kind == rules.OwnLimiter || !ch.Answered() { // a block, an own limiter or an outage
		return r
	}
	if kept := counters.Keep(req, &bindings[i], ch, &r.Client); kept != nil {
		described := counter.DescribeKey(req, &bindings[i])
		r.Counter = kept
		r.CounterID = kept.PublicID()
		r.Key = described.Parts
		r.Shared = described.Breadth != store.OneClient
	}
	return r
}

// longestHoldUp returns the check that keeps a request waiting longest.
func longestHoldUp(result *decide.Result) (longest *decide.Check) {
	for i := result.StageStart(); i < result.Len(); i++ {
		ch := result.At(i)
		if ch.Outcome() == result.Outcome() && (longest == nil || ch.Wait > longest.Wait) {
			longest = ch
		}
	}
	return longest
}

func why(result *decide.Result, ch *decide.Check) string {
	switch {
	case result.Outcome() == api.Unavailable:
		return "the store is down"
	case result.Blocked():
		return "blocked by an operator"
	case ch.Banned:
		return "banned"
	case ch.NeverFits():
		return "costs more than the whole quota"
	case ch.Pending:
		return "too many under way"
	case ch.Source == decide.FromLocal:
		return "limit reached, counted locally"
	default:
		return "limit reached"
	}
}
