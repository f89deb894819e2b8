package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
	"github.com/ratelimit/ratelimit/core/internal/deciding/period"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/operating/inspect"
	"github.com/ratelimit/ratelimit/core/internal/operating/operate"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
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
	overrides.Block: {putBy(operate.Block), "The block holds on every server within 2 s."},
	overrides.Rate:  {putBy(operate.Override), "The override holds on every server within 2 s."},
	overrides.Grant: {putBy(operate.Grant), "The grant holds on every server within 2 s."},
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
	req := &request{ctx, who, r.PostForm, lookupOf(r.URL.Query()), r.PostForm.Get("confirmed") == "yes"}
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
		respond(w, r, http.StatusOK, "confirmation", confirmation{name, lines, req.confirmed, req.form, req.lookup.Link()})
	}
}

// override reads the form. Its client is "ip=...", "identity=..." or "attr=...".
func (req *request) override() (o overrides.Override, err error) {
	get := func(name string) string { return strings.TrimSpace(req.form.Get(name)) }
	o = overrides.Override{Kind: get("kind"), Policy: req.form.Get("policy"), Rate: get("rate"), ID: get("id"), Reason: get("reason"), By: req.who, Plan: req.lookup.Plan}
	switch by, value, _ := strings.Cut(req.form.Get("client"), "="); by {
	case "ip":
		o.IP, err = clientip.ParseRange(value)
	case "identity":
		o.Identity = value
	case "attr":
		o.Attr = value
	case "":
	default:
		err = fmt.Errorf("%.80q is not a client; write ip=198.51.100.7, identity=ann or attr=org=acme", by)
	}
	if text := get("for"); text != "" && err == nil {
		o.For, err = rate.ParseInterval(text)
	}
	if text := get("units"); text != "" && err == nil {
		if o.Units, err = strconv.ParseInt(text, 10, 64); err != nil {
			err = fmt.Errorf("%.80q is not a number of units; write a whole one, as in 500", text)
		}
	}
	if req.lookup.Anchor != "" && err == nil {
		o.Anchor, err = period.ParseAnchor(req.lookup.Anchor)
	}
	return o, err
}

func putBy(verb operate.Verb) func(*handler, *request) ([]string, error) {
	return func(h *handler, req *request) ([]string, error) {
		kind := req.form.Get("action")
		if kind == overrides.Grant { // so that confirming twice grants once
			req.form.Set("id", cmp.Or(req.form.Get("id"), operate.NewID()))
		}
		o, err := req.override()
		do := verb
		if o.Kind = kind; !req.confirmed {
			do = operate.Prepare
		}
		if err == nil {
			o, err = do(req.ctx, h.engine, o)
		}
		return []string{describe(&o)}, err
	}
}

func describe(o *overrides.Override) string {
	return fmt.Sprintf("%s: %s, until %s", o.Client(), o.What(), o.Until.UTC().Format(inspect.TimeLayout))
}

func (h *handler) lift(req *request) (lines []string, err error) {
	like, err := req.override()
	if err != nil {
		return nil, err
	}
	do := operate.Lift
	if !req.confirmed {
		do = operate.ToLift
	}
	lifted, err := do(req.ctx, h.engine, like)
	for _, o := range lifted {
		lines = append(lines, describe(o))
	}
	return lines, err
}

func (h *handler) reset(req *request) (lines []string, err error) {
	c, err := req.lookup.client(req.ctx, h.engine)
	if err != nil {
		return nil, err
	}
	policies := slices.DeleteFunc(slices.Clone(req.form["policy"]), func(name string) bool { return name == "" })
	cleared, kept, err := inspect.Reset(h.engine, c, policies, !req.confirmed)
	if err != nil {
		return nil, err
	}
	for _, u := range cleared {
		line := fmt.Sprintf("%s, %s: %d used", u.Tier.Policy.Name, strings.Join(u.Key, ", "), u.Used())
		if u.Banned {
			line += ", and banned"
		}
		if !u.Personal {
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
		h.engine.Log().Info("ratelimit: an operator has cleared counters", slog.String("by", req.who), slog.Any("counters", lines))
	}
	return lines, nil
}
