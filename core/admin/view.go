package admin

import (
	"context"
	"net/url"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/operating/fleet"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/internal/operating/operate"
)

// view is the page, and its JSON.
type view struct {
	Now time.Time `json:"now"`
	// Process is this server, and Others the rest of them. All is their last hour together.
	Process fleet.Server    `json:"process"`
	Others  []fleet.Server  `json:"otherServers"`
	All     journal.Summary `json:"all"`
	// AllServers says that other servers are asked for. ServersError says why none can be read.
	AllServers   bool   `json:"allServers"`
	ServersError string `json:"serversError,omitempty"`

	// With StoreError the overrides are those last known.
	overridePage
	StoreError string `json:"storeError,omitempty"`
	clientView

	Who    string `json:"-"`
	Writes bool   `json:"-"`
	Lookup lookup `json:"-"`
}

func (h *handler) view(ctx context.Context, query url.Values, who string, access Access) *view {
	v := &view{Now: h.engine.Time(), AllServers: h.allServers, Who: who, Writes: access == Write, Lookup: lookupOf(query)}
	v.Process = fleet.This(ctx, h.engine)
	all, storeErr := operate.List(ctx, h.engine)
	v.overridePage = pageOf(all, query, v.Lookup)
	v.StoreError = message(storeErr)

	err := storeErr // a store that has just failed is not asked again
	if err == nil {
		v.Others, err = h.otherServers(ctx)
	}
	if h.allServers {
		v.ServersError = message(err)
	}
	v.All = fleet.Merge(v.Servers(), v.Now)
	if v.Lookup.Given() {
		v.clientView = h.viewClient(ctx, v.Lookup, v.Others, storeErr)
	}
	return v
}

// Servers returns this one, and then the others.
func (v *view) Servers() []fleet.Server { return append([]fleet.Server{v.Process}, v.Others...) }

func (h *handler) otherServers(ctx context.Context) ([]fleet.Server, error) {
	if !h.allServers {
		return []fleet.Server{}, nil
	}
	servers, err := fleet.Read(ctx, h.engine)
	isThis := func(s fleet.Server) bool { return s.ID == h.journal.ID }
	return append([]fleet.Server{}, slices.DeleteFunc(servers, isThis)...), err
}
