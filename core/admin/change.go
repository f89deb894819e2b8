package admin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/operating/inspect"
	"github.com/ratelimit/ratelimit/core/internal/operating/operate"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/store"
)

// request is a change that an operator asks for. The form has the change, and the
// URL the client whose page it was made on.
type request struct {
	ctx       context.Context
	who       string
	form      url.Values
	lookup    lookup
	confirmed bool
}

// An action returns what it does in words. It changes nothing until it is confirmed.
type action struct {
	run  func(*handler, *request) ([]string, error)
	done string
}

var actions = map[string]action{
	"reset":         {(*handler).reset, "The counters are cleared."},
	"lift":          {(*handler).lift, "It is lifted, on every server within 2 s."},
	overrides.Block: {(*handler).put, "The block holds on every server within 2 s."},
	overrides.Rate:  {(*handler).put, "The override holds on every server within 2 s."},
	overrides.Grant: {(*handler).put, "The grant holds on every server within 2 s."},
}

// confirmation is a change, before or after it is made.
type confirmation struct {
	Action string     `json:"action"`
	Lines  []string   `json:"changes"`
	Done   bool       `json:"done"`
	Form   url.Values `json:"-"`
	Back   string     `json:"-"`
}

func (h *handler) change(ctx context.Context, w http.ResponseWriter, r *http.Request, who string) {
	if err := r.ParseForm(); err != nil {
		refuse(w, r, http.StatusBadRequest, fmt.Errorf("%w; send a form of at most 16 KiB", err))
		return
	}
	name := r.PostForm.Get("action")
	if actions[name].run == nil {
		refuse(w, r, http.StatusBadRequest, errors.New("the form names no action; use reset, block, override, grant or lift"))
		return
	}
	req := &request{
		ctx:       ctx,
		who:       who,
		form:      r.PostForm,
		lookup:    lookupOf(r.URL.Query()),
		confirmed: r.PostForm.Get("confirmed") == "yes",
	}
	lines, err := actions[name].run(h, req)
	switch {
	case err != nil:
		refuse(w, r, http.StatusUnprocessableEntity, err)
	case req.confirmed && !wantsJSON(r):
		query := req.lookup.query()
		query.Set("done", name)
		w.Header().Set("Location", "?"+query.Encode()) // http.Redirect would add a path that may have been stripped
		w.WriteHeader(http.StatusSeeOther)
	default:
		req.form.Del("confirmed")
		respond(w, r, http.StatusOK, "confirmation", confirmation{
			Action: name,
			Lines:  lines,
			Done:   req.confirmed,
			Form:   req.form,
			Back:   req.lookup.Link(),
		})
	}
}

func (h *handler) put(req *request) ([]string, error) {
	kind := req.form.Get("action")
	if kind == overrides.Grant && req.form.Get("id") == "" {
		req.form.Set("id", operate.NewID()) // so that confirming twice grants once
	}
	o, err := req.override()
	if err != nil {
		return nil, err
	}
	if req.confirmed {
		o, err = operate.Put(req.ctx, h.engine, kind, o)
	} else {
		o, err = operate.Prepare(req.ctx, h.engine, kind, o)
	}
	return describe(o), err
}

func describe(all ...api.Override) (lines []string) {
	for _, o := range all {
		until := o.Until.UTC().Format(inspect.TimeLayout)
		lines = append(lines, fmt.Sprintf("%s: %s, until %s", overrides.Client(&o), overrides.What(&o), until))
	}
	return lines
}

func (h *handler) lift(req *request) ([]string, error) {
	like, err := req.override()
	if err != nil {
		return nil, err
	}
	var lifted []api.Override
	if req.confirmed {
		lifted, err = operate.Lift(req.ctx, h.engine, like)
	} else {
		lifted, err = operate.ToLift(h.engine, like)
	}
	return describe(lifted...), err
}

func (h *handler) reset(req *request) (lines []string, err error) {
	client, err := req.lookup.client(req.ctx, h.engine.Rules())
	if err != nil {
		return nil, err
	}
	policies := slices.DeleteFunc(slices.Clone(req.form["policy"]), func(name string) bool { return name == "" })
	cleared, kept, err := inspect.Reset(h.engine, client, policies, !req.confirmed)
	if err != nil {
		return nil, err
	}
	for _, r := range cleared {
		line := fmt.Sprintf("%s, %s: %d used", r.Tier.Policy.Name, strings.Join(r.Key.Parts, ", "), r.Used())
		if r.Banned {
			line += ", and banned"
		}
		if r.Key.Breadth != store.OneClient {
			line += "; other clients share this counter"
		}
		lines = append(lines, line)
	}
	switch {
	case len(lines) == 0 && len(kept) > 0:
		return nil, fmt.Errorf("this client has used nothing of its own; to clear %q, which others share, choose that policy", kept[0].Tier.Policy.Name)
	case len(lines) == 0:
		return nil, errors.New("there is nothing to clear, as this client has used nothing")
	case req.confirmed:
		h.engine.Log.Info("ratelimit: an operator has cleared counters", slog.String("by", req.who), slog.Any("counters", lines))
	}
	return lines, nil
}
