package admin

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/period"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/inspect"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/internal/operating/operate"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
)

const shownClients, shownOverrides = 15, 200

// view is the page, and its JSON.
type view struct {
	Now     time.Time `json:"now"`
	Process process   `json:"process"`
	// Overrides are the newest of OverrideCount. With StoreError they are those last known.
	Overrides     []*overrides.Override `json:"overrides"`
	OverrideCount int                   `json:"overrideCount"`
	StoreError    string                `json:"storeError,omitempty"`
	Client        *inspect.Status       `json:"client,omitempty"`
	ClientError   string                `json:"clientError,omitempty"`

	Who, Done string   `json:"-"`
	Writes    bool     `json:"-"`
	Lookup    lookup   `json:"-"`
	Policies  []string `json:"-"`
}

// process is what only this one knows.
type process struct {
	Host  string    `json:"host"`
	PID   int       `json:"pid"`
	Since time.Time `json:"since"`
	// InMemory says that the counters and overrides are this process's alone too.
	InMemory bool      `json:"inMemory"`
	StoreUp  bool      `json:"storeUp"`
	Down     time.Time `json:"downSince,omitzero"`
	Cause    string    `json:"cause,omitempty"`
	journal.Summary
}

// lookup is a client as the operator has typed it.
type lookup struct{ IP, Identity, Attr, Plan, Anchor string }

func lookupOf(query url.Values) lookup {
	get := func(name string) string { return strings.TrimSpace(query.Get(name)) }
	return lookup{get("ip"), query.Get("identity"), query.Get("attr"), get("plan"), get("anchor")}
}

// Given reports whether it names a client.
func (l lookup) Given() bool { return l.IP+l.Identity+l.Attr != "" }

func (l lookup) query() url.Values {
	query := url.Values{}
	for name, value := range map[string]string{"ip": l.IP, "identity": l.Identity, "attr": l.Attr, "plan": l.Plan, "anchor": l.Anchor} {
		if value != "" {
			query.Set(name, value)
		}
	}
	return query
}

// Link returns the address of the client's page, relative to any other.
func (l lookup) Link() string { return "?" + l.query().Encode() }

func (l lookup) client(ctx context.Context, e *decide.Engine) (c *decide.Client, err error) {
	c = &decide.Client{Context: ctx, Rules: e.Rules(), Endpoint: rules.NoEndpoint, Identified: true, Identity: rules.Identity{ID: l.Identity, Plan: l.Plan}}
	if name, value, ok := strings.Cut(l.Attr, "="); ok {
		c.Identity.Attrs = map[string]string{name: value}
	} else if l.Attr != "" {
		return nil, fmt.Errorf("%.80q is not an attribute; write it as in org=acme", l.Attr)
	}
	if l.IP != "" {
		var r netip.Prefix
		if r, err = clientip.ParseRange(l.IP); r.IsSingleIP() || r.Addr().Is6() && r.Bits() >= c.Rules.Spec.IPv6Prefix { // a wider range has no one counter
			c.Addr = clientip.Unembed(r.Addr())
		}
	}
	if l.Anchor != "" && err == nil {
		c.Identity.Anchor, err = period.ParseAnchor(l.Anchor)
	}
	return c, err
}

func (h *handler) view(ctx context.Context, query url.Values, who string, access Access) *view {
	e := h.engine
	v := &view{Now: e.Now(), Who: who, Writes: access == Write, Lookup: lookupOf(query), Done: actions[query.Get("done")].done}
	v.Process = process{PID: os.Getpid(), Since: h.journal.Started, InMemory: e.Store().Memory != nil, StoreUp: true, Summary: h.journal.Summary(shownClients)}
	v.Process.Host, _ = os.Hostname()
	if outage := e.Store().Outage(); outage != nil {
		v.Process.StoreUp, v.Process.Down, v.Process.Cause = false, outage.Since, message(outage.Cause)
	}
	v.Policies = e.Rules().Names()
	all, err := operate.List(ctx, e)
	if v.Overrides, v.OverrideCount = all[:min(len(all), shownOverrides)], len(all); err != nil {
		v.StoreError = message(err)
	}
	if !v.Lookup.Given() {
		return v
	}
	var c *decide.Client
	var status inspect.Status
	if err == nil {
		c, err = v.Lookup.client(ctx, e)
	}
	if err == nil {
		status, err = inspect.StatusOf(e, c)
	}
	if err != nil {
		v.ClientError = message(err)
	} else {
		v.Client = &status
	}
	return v
}
