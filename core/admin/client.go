package admin

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/fleet"
	"github.com/ratelimit/ratelimit/core/internal/operating/inspect"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/internal/operating/operate"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
)

// maxRejections bounds the counters that are read for one lookup, as for a busy office's address.
const maxRejections = 20

// clientView is the part of the page about one client.
type clientView struct {
	// With ClientError, Client has only what is known without the store.
	Client      *inspect.Status `json:"client,omitempty"`
	ClientError string          `json:"clientError,omitempty"`
	InTheWay    []string        `json:"inTheWay,omitempty"`

	// The rest is for the forms. Policy is the one that rejects the client, or empty.
	Targets  []target `json:"-"`
	Policies []string `json:"-"`
	Policy   string   `json:"-"`
	GrantID  string   `json:"-"`
}

// target is somebody whom a form can name.
type target struct{ Value, Label string }

func (h *handler) viewClient(ctx context.Context, l lookup, others []fleet.Server, storeErr error) (v clientView) {
	set := h.engine.Rules()
	c, err := l.client(ctx, set)
	if err != nil {
		return clientView{ClientError: message(err)}
	}
	if err = storeErr; err == nil {
		v.Client, err = inspect.StatusOf(h.engine, c.Request)
	}
	if err != nil {
		v.Client = inspect.NewStatus()
		v.ClientError = message(err)
	}
	h.addOverridesOf(c, v.Client)
	v.Client.AddRejections(ctx, h.engine, h.rejectionsOf(c, others))
	v.InTheWay = v.Client.InTheWay(h.engine.Time())

	v.Targets = targetsOf(l, c, set)
	v.Policies = set.Names()
	v.GrantID = operate.NewID()
	if i := slices.IndexFunc(v.Client.Counters, func(c inspect.Counter) bool { return c.Rejects }); i >= 0 {
		v.Policy = v.Client.Counters[i].Policy
	}
	return v
}

// addOverridesOf adds those that this server knows, and for a range all that overlap it.
func (h *handler) addOverridesOf(c client, status *inspect.Status) {
	found := h.engine.Decider.Terms.OverridesOf(c.Request)
	if c.addresses.IsValid() && !c.Addr.IsValid() {
		found = slices.Concat(found, h.engine.Overrides.Overlapping(c.addresses))
	}
	for _, o := range journal.First(found, overridesPerPage) {
		status.AddOverride(o)
	}
}

// rejectionsOf returns this server's first, and of those the latest first.
func (h *handler) rejectionsOf(c client, others []fleet.Server) []journal.Rejection {
	found := journal.First(h.journal.Kept(c.made), maxRejections)
	for i := range others {
		for _, r := range others[i].Rejections() {
			if c.made(r) {
				found = append(found, *r)
			}
		}
	}
	return found
}

// targetsOf offers attributes all together, and in the groups that a policy counts by. One
// such as a model, which is only ever a part of a key, names no client by itself.
func targetsOf(l lookup, c client, set *rules.Set) (targets []target) {
	if l.Identity != "" {
		targets = append(targets, target{"identity=" + l.Identity, "identity " + l.Identity})
	}
	groups := [][]string{slices.Sorted(maps.Keys(c.Identity.Attrs))}
	for p := range set.Policies() {
		groups = append(groups, p.OnlyAttrs())
	}
	for _, names := range groups {
		attrs := maps.Clone(c.Identity.Attrs)
		maps.DeleteFunc(attrs, func(name, _ string) bool { return !slices.Contains(names, name) })
		typed := overrides.TypedAttrs(attrs)
		t := target{"attrs=" + url.Values{"attr": typed}.Encode(), "everyone with " + strings.Join(typed, " and ")}
		if len(names) > 0 && len(attrs) == len(names) && !slices.Contains(targets, t) {
			targets = append(targets, t)
		}
	}
	if l.IP != "" {
		targets = append(targets, target{"ip=" + l.IP, l.IP})
	}
	return targets
}
