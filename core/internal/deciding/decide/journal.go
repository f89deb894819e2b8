package decide

import (
	"net/netip"
	"time"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
)

// noteInJournal tells the admin page of a stage. A request counts as admitted from its
// first check on, unless a later stage rejects it.
func noteInJournal(j *journal.Journal, req *Request, result *Result) {
	kind := journal.Take
	if req.ReportsStatus {
		kind = journal.Request
	}
	admittedBefore := result.StageStart() > 0
	switch {
	case !result.Allows():
		j.Rejected(kind, rejectionOf(req, result), admittedBefore)
	case !admittedBefore && result.Len() > 0:
		j.Admitted(kind, result.At(0).Now, result.At(0).Hash)
	}
}

func rejectionOf(req *Request, result *Result) journal.Rejection {
	ch := longestHoldUp(result)
	r := journal.Rejection{
		Client: journal.Client{IP: req.Addr, Identity: req.Identity.ID, Plan: req.Identity.Plan},
		Policy: ch.Tier.Policy.Name,
		Route:  req.Route,
		Wait:   result.RetryAfter().Round(time.Second),
		Why:    why(result, ch),
	}
	if req.Addr.Is6() {
		r.IP = netip.PrefixFrom(req.Addr, req.Rules.IPv6Prefix).Masked().Addr()
	}
	for _, part := range ch.Tier.Policy.Key {
		if value := req.Identity.Attrs[part.Name]; part.Kind == key.Attr && value != "" {
			r.Attr = part.Name + "=" + value
		}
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
