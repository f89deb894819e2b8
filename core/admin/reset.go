package admin

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/operating/fleet"
	"github.com/ratelimit/ratelimit/core/internal/operating/inspect"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/store"
)

var errNothingToClear = errors.New("there is nothing to clear")

// clearing is one reset. It has the counters that the client's description leads to, and those
// that have rejected the client, here or on other servers.
type clearing struct {
	described, shared []inspect.Reading
	rejections        []journal.Rejection
}

func (h *handler) reset(req *request) ([]string, error) {
	c, err := req.lookup.client(req.ctx, h.engine.Rules())
	if err != nil {
		return nil, err
	}
	policies := slices.DeleteFunc(slices.Clone(req.form["policy"]), func(name string) bool { return name == "" })
	others, _ := h.otherServers(req.ctx) // the result says if they cannot be read
	var work clearing
	rejections := h.rejectionsOf(c, others)
	work.rejections = h.chooseRejections(slices.Clone(rejections), req.field("counter"), policies)
	if req.field("counter") == "" {
		work.described, work.shared, err = inspect.Reset(h.engine, c.Request, policies, !req.confirmed)
	}

	lines := work.describe()
	switch {
	case len(lines) > 0: // a rejection's counter needs no description, so an error of that is none
	case err != nil:
		return nil, err
	case len(work.shared) > 0:
		return nil, fmt.Errorf("%w of this client's own; to clear %q, which others share, choose that policy", errNothingToClear, work.shared[0].Tier.Policy.Name)
	case len(oneOfSeveralKeys(rejections)) > 0:
		return nil, fmt.Errorf("%w of this client's own, as several keys come from there; use Reset in the row of the one that you mean", errNothingToClear)
	default:
		return nil, fmt.Errorf("%w, as this client has used nothing that can be found", errNothingToClear)
	}
	if !req.confirmed {
		return lines, nil
	}
	h.engine.Log.Info("ratelimit: an operator clears counters", slog.String("by", req.who), slog.Any("counters", lines))
	return lines, h.clearRejections(req, &work)
}

// chooseRejections returns those of one counter, or else of some policies, or else of the client's own counters.
func (h *handler) chooseRejections(all []journal.Rejection, counterID string, policies []string) []journal.Rejection {
	ambiguous := oneOfSeveralKeys(all)
	return slices.DeleteFunc(all, func(r journal.Rejection) bool {
		switch {
		case !r.Stands(h.engine.Time()) || r.Slots:
			return true
		case counterID != "":
			return r.CounterID != counterID
		case ambiguous[r.CounterID]:
			return true
		case len(policies) > 0:
			return !slices.Contains(policies, r.Policy)
		default:
			return r.Shared
		}
	})
}

// oneOfSeveralKeys returns the counters that may be another customer's: one address has sent
// several values for the header or the query parameter that a policy counts by.
func oneOfSeveralKeys(all []journal.Rejection) (counterIDs map[string]bool) {
	counterIDs = map[string]bool{}
	for _, a := range all {
		for _, b := range all {
			if a.Policy == b.Policy && !slices.Equal(sentParts(a.Key), sentParts(b.Key)) {
				counterIDs[a.CounterID] = true
			}
		}
	}
	return counterIDs
}

func sentParts(key []string) []string {
	return slices.DeleteFunc(slices.Clone(key), func(part string) bool {
		return !strings.HasPrefix(part, "header:") && !strings.HasPrefix(part, "query:")
	})
}

func (w *clearing) describe() (lines []string) {
	seen := map[string]bool{}
	add := func(id, policy string, key []string, state string, shared bool) {
		if shared {
			state += "; other clients share this counter"
		}
		if !seen[id] {
			lines = append(lines, fmt.Sprintf("%s, %s: %s", policy, strings.Join(key, ", "), state))
		}
		seen[id] = true
	}
	for _, r := range w.described {
		state := fmt.Sprint(r.Used(), " used")
		if r.Banned {
			state += ", and banned"
		}
		add(r.CounterID(), r.Tier.Policy.Name, r.Key.Parts, state, r.Key.Breadth != store.OneClient)
	}
	for _, r := range w.rejections {
		add(r.CounterID, r.Policy, r.Key, r.Why, r.Shared)
	}
	return lines
}

// clearRejections resets their counters here, and has the other servers reset theirs.
func (h *handler) clearRejections(req *request, w *clearing) error {
	if err := fleet.Reset(req.ctx, h.engine, w.rejections); err != nil {
		return fmt.Errorf("this server's own counts are cleared, but not the store's or those of other servers; try again when it is back: %w", err)
	}
	var cleared, elsewhere []string
	for _, r := range w.described {
		cleared = append(cleared, r.CounterID())
	}
	for _, r := range w.rejections { // this server's come first
		if r.Counter != nil {
			cleared = append(cleared, r.CounterID)
		} else if !slices.Contains(cleared, r.CounterID) {
			elsewhere = append(elsewhere, r.CounterID)
		}
	}
	h.journal.Cleared(cleared)
	if !h.allServers {
		return nil
	}
	return fleet.Order(req.ctx, h.engine, elsewhere, cleared)
}
