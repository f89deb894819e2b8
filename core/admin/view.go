package admin

import (
	"context"
	"net/url"
	"os"
	"time"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/operating/inspect"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/internal/operating/operate"
)

const (
	shownClients   = 15
	shownOverrides = 200
)

// view is the page, and its JSON.
type view struct {
	Now     time.Time `json:"now"`
	Process process   `json:"process"`
	// Overrides are the newest of OverrideCount. With StoreError they are those last known.
	Overrides     []api.Override  `json:"overrides"`
	OverrideCount int             `json:"overrideCount"`
	StoreError    string          `json:"storeError,omitempty"`
	Client        *inspect.Status `json:"client,omitempty"`
	ClientError   string          `json:"clientError,omitempty"`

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
	// StoreFull says that the store is not up only for lack of room.
	StoreFull bool `json:"storeFull,omitempty"`
	// SlowCalls is how long the calls to a slow store take.
	SlowCalls time.Duration `json:"slowCalls,omitempty"`
	// Backlog is the number of counters on which the store is behind this process.
	Backlog int `json:"backlog"`
	journal.Summary
}

func (h *handler) view(ctx context.Context, query url.Values, who string, access Access) *view {
	v := &view{
		Now:      h.engine.Time(),
		Process:  h.process(),
		Who:      who,
		Done:     actions[query.Get("done")].done,
		Writes:   access == Write,
		Lookup:   lookupOf(query),
		Policies: h.engine.Rules().Names(),
	}
	all, err := operate.List(ctx, h.engine)
	v.Overrides = all[:min(len(all), shownOverrides)]
	v.OverrideCount = len(all)
	if err != nil {
		v.StoreError = message(err)
	}
	if !v.Lookup.Given() {
		return v
	}
	if err == nil { // a store that has just failed is not asked again
		v.Client, err = h.statusOf(ctx, v.Lookup)
	}
	if err != nil {
		v.ClientError = message(err)
	}
	return v
}

func (h *handler) process() process {
	p := process{
		PID:       os.Getpid(),
		Since:     h.journal.Started,
		InMemory:  h.engine.Counters.InProcess,
		StoreUp:   true,
		SlowCalls: h.engine.Counters.Store.Slowness().Round(time.Millisecond),
		Backlog:   h.engine.Counters.Backlog(),
		Summary:   h.journal.Summary(shownClients),
	}
	p.Host, _ = os.Hostname() // the page does without
	if outage := h.engine.Counters.Store.Outage(); outage != nil {
		p.StoreUp = false
		p.StoreFull = outage.Full
		p.Down = outage.Since
		p.Cause = message(outage.Cause)
	}
	return p
}

func (h *handler) statusOf(ctx context.Context, l lookup) (*inspect.Status, error) {
	client, err := l.client(ctx, h.engine.Rules())
	if err != nil {
		return nil, err
	}
	return inspect.StatusOf(h.engine, client)
}
