package decide

import (
	"net/netip"
	"slices"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/period"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/store"
)

// sample is what a stage has added to the journal's heaviest clients, for a later one that
// rejects the request to take back. It is kept in the stage's first check.
type sample struct {
	weight       int32
	withIdentity bool
}

// noteInJournal tells the admin page of a stage. A request counts as admitted from its
// first check on, unless a later stage rejects it.
func (d *Decider) noteInJournal(j *journal.Journal, req *Request, bindings []rules.Binding, result *Result) {
	kind := journal.Take
	if req.ReportsStatus {
		kind = journal.Request
	}
	switch first := result.StageStart(); {
	case !result.Allows():
		d.noteRejection(j, kind, req, bindings, result)
	case first == result.Len():
	case first == 0:
		if weight := j.Admitted(kind, result.At(0).Now, result.At(0).Hash); weight > 0 {
			j.Weigh(req.source(true, true), weight)
			result.At(0).sample = sample{int32(weight), req.Identity.ID != ""}
		}
	case req.Identity.ID != "" && !result.wasIdentified():
		if weight := j.Admitted(journal.Identified, result.At(first).Now, result.At(first).Hash); weight > 0 {
			j.Weigh(req.source(false, true), weight)
			result.At(first).sample = sample{int32(weight), true}
		}
	}
}

// wasIdentified reports whether an earlier stage has counted the request by its identity.
func (r *Result) wasIdentified() bool {
	for i := range r.StageStart() {
		if ch := r.At(i); ch.Tier.Policy.AfterAuth && ch.verdict != withdrawn {
			return true
		}
	}
	return false
}

func (req *Request) source(withAddress, withIdentity bool) (s journal.Source) {
	if withAddress && req.Addr.IsValid() {
		s.Address = req.AddressAsCounted()
		s.Network = key.NetworkOf(req.Addr, req.Rules.IPv6Prefix)
	}
	if withIdentity {
		s.Identity = req.Identity.ID
	}
	return s
}

// AddressAsCounted returns an IPv4 address alone, or an IPv6 address's network.
func (req *Request) AddressAsCounted() netip.Prefix {
	if req.Addr.Is6() {
		return netip.PrefixFrom(req.Addr, req.Rules.IPv6Prefix).Masked()
	}
	return netip.PrefixFrom(req.Addr, req.Addr.BitLen())
}

func (d *Decider) noteRejection(j *journal.Journal, kind journal.Kind, req *Request, bindings []rules.Binding, result *Result) {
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
		if s := result.At(i).sample; s.weight > 0 {
			j.Weigh(req.source(i == 0, s.withIdentity), -int64(s.weight))
		}
	}
	if !j.Rejected(&event) {
		j.Keep(&event, d.rejectionOf(req, bindings, ch))
	}
}

func (d *Decider) rejectionOf(req *Request, bindings []rules.Binding, ch *Check) *journal.Rejection {
	id, p := &req.Identity, ch.Tier.Policy
	client := journal.Client{IP: req.AddressAsCounted().Addr(), Identity: id.ID, Plan: id.Plan, Attrs: id.Attrs, Anchor: period.FormatAnchor(id.Anchor)}
	r := &journal.Rejection{Client: client.Bounded(), Policy: p.Name, Slots: p.Concurrent, Local: ch.Source == FromLocal}

	i := slices.IndexFunc(bindings, func(b rules.Binding) bool { return b.Policy == p })
	if i < 0 || p.Limiter != nil || !ch.Answered() { // a block, an own limiter or an outage
		return r
	}
	if kept := d.keepCounter(req, &bindings[i], ch, &r.Client); kept != nil {
		described := DescribeKey(req, &bindings[i])
		r.Counter = kept
		r.CounterID = kept.PublicID()
		r.Key = described.Parts
		r.Shared = described.Breadth != store.OneClient
	}
	return r
}

// longestHoldUp returns the check that keeps a request waiting longest.
func longestHoldUp(result *Result) (longest *Check) {
	for i := result.StageStart(); i < result.Len(); i++ {
		ch := result.At(i)
		if ch.Outcome() == result.Outcome() && (longest == nil || ch.Wait > longest.Wait) {
			longest = ch
		}
	}
	return longest
}

func why(result *Result, ch *Check) string {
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
	case ch.Source == FromLocal:
		return "limit reached, counted locally"
	default:
		return "limit reached"
	}
}
