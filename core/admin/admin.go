// Package admin is a page for the people on call: who is being limited and why,
// and the means to reset, block, override, grant and lift.
//
// It works under any path, loads nothing from elsewhere, and answers in JSON when
// asked with ?format=json or Accept: application/json.
package admin

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/engine"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/internal/operating/fleet"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
)

// Access is what a request may do.
type Access uint8

// The levels of access.
const (
	None  Access = iota // gets a 403
	Read                // sees everything
	Write               // also makes changes
)

// Authorize says who sent a request, for the log, and what they may do.
type Authorize func(*http.Request) (who string, access Access)

const (
	maxForm  = 16 << 10
	patience = 10 * time.Second
)

type handler struct {
	engine    *engine.Engine
	journal   *journal.Journal
	authorize Authorize
	origins   http.CrossOriginProtection
	// allServers says that the engine takes part in the fleet.
	allServers bool
}

// Option configures the page.
type Option func(*handler)

// AllServers shows all the servers on the store that have this option. Each then writes a
// summary there every few seconds, which names clients in the clear, and expires by itself.
func AllServers() Option { return func(h *handler) { h.allServers = true } }

// New returns the page of an engine, which from now on keeps the last hour's
// figures. Set the page's route to off, so that no limit or block shuts an operator out.
// It panics without authorize, and with AllServers on a store of your own that is no store.Board.
func New(engine *core.Engine, authorize Authorize, opts ...Option) http.Handler {
	if authorize == nil {
		panic("ratelimit: admin.New needs a function that authorises each request; the page shows clients and changes limits")
	}
	e := opaque.Engine(engine)
	e.Journal.CompareAndSwap(nil, journal.New(e.Now)) // two pages of one engine share it
	h := &handler{engine: e, journal: e.Journal.Load(), authorize: authorize}
	for _, opt := range opts {
		opt(h)
	}
	h.allServers = h.allServers && !e.Counters.InProcess
	if h.allServers {
		if err := fleet.Join(e); err != nil {
			panic("ratelimit: " + err.Error())
		}
	}
	return h
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Security-Policy", contentPolicy)
	w.Header().Set("Referrer-Policy", "same-origin")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	who, access := h.authorize(r)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), patience)
	defer cancel()
	switch {
	case access != Read && access != Write:
		refuse(w, r, http.StatusForbidden, errors.New("you are not authorised to see this page"))
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		respond(w, r, http.StatusOK, "page", h.view(ctx, r.URL.Query(), who, access))
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", "GET, HEAD, POST")
		refuse(w, r, http.StatusMethodNotAllowed, errors.New("use GET to read, and POST to change"))
	case access != Write:
		refuse(w, r, http.StatusForbidden, errors.New("you may read this page, but not make changes"))
	case h.origins.Check(r) != nil:
		refuse(w, r, http.StatusForbidden, errors.New("this change comes from another site's page; make it on this one"))
	default:
		r.Body = http.MaxBytesReader(w, r.Body, maxForm)
		h.change(ctx, w, r, who)
	}
}

func wantsJSON(r *http.Request) bool {
	return r.URL.Query().Get("format") == "json" || strings.HasPrefix(r.Header.Get("Accept"), "application/json")
}

func refuse(w http.ResponseWriter, r *http.Request, status int, err error) {
	respond(w, r, status, "refusal", struct {
		Error string `json:"error"`
		Back  string `json:"-"`
	}{message(err), lookupOf(r.URL.Query()).Link()})
}

// message returns "" for nil.
func message(err error) string {
	if err == nil {
		return ""
	}
	return strings.TrimPrefix(err.Error(), "ratelimit: ")
}

func respond[T any](w http.ResponseWriter, r *http.Request, status int, template string, data T) {
	if wantsJSON(r) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(data) // a client that has left cannot be told
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_ = templates.ExecuteTemplate(w, template, data) // as above
}
