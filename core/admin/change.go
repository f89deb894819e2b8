package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/ratelimit/ratelimit/core/api"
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
type action func(*handler, *request) ([]string, error)

var actions = map[string]action{
	"reset":         (*handler).reset,
	"lift":          (*handler).lift,
	overrides.Block: (*handler).put,
	overrides.Rate:  (*handler).put,
	overrides.Grant: (*handler).put,
}

// report is a change, before or after it is made.
type report struct {
	Action string   `json:"action"`
	Lines  []string `json:"changes"`
	Done   bool     `json:"done"`
	// InTheWay is what still rejects the client afterwards. Unsure says that not all could be read.
	InTheWay []string `json:"inTheWay,omitempty"`
	Unsure   string   `json:"unsure,omitempty"`

	HasClient bool       `json:"-"`
	Form      url.Values `json:"-"`
	Back      string     `json:"-"`
}

func (h *handler) change(ctx context.Context, w http.ResponseWriter, r *http.Request, who string) {
	if err := r.ParseForm(); err != nil {
		refuse(w, r, http.StatusBadRequest, fmt.Errorf("%w; send a form of at most 16 KiB", err))
		return
	}
	name := r.PostForm.Get("action")
	if actions[name] == nil {
		refuse(w, r, http.StatusBadRequest, errors.New("the form names no action; use reset, block, override, grant or lift"))
		return
	}
	req := &request{ctx: ctx, who: who, form: r.PostForm, lookup: lookupOf(r.URL.Query()), confirmed: r.PostForm.Get("confirmed") == "yes"}
	lines, err := actions[name](h, req)
	// A second click on a confirmation finds its work done, which is no failure.
	foundItDone := errors.Is(err, operate.ErrNoSuchOverride) || errors.Is(err, errNothingToClear)
	if foundItDone && req.confirmed && !wantsJSON(r) {
		lines = []string{"Nothing was left to " + name + "."}
	} else if err != nil {
		refuse(w, r, http.StatusUnprocessableEntity, err)
		return
	}

	req.form.Del("confirmed")
	result := report{Action: name, Lines: lines, Done: req.confirmed, Form: req.form, Back: req.lookup.Link()}
	if req.confirmed {
		h.addWhatStands(req, &result)
	}
	respond(w, r, http.StatusOK, "report", result)
}

// addWhatStands looks at the client whose page the change was made on, or else at the one that it names.
func (h *handler) addWhatStands(req *request, result *report) {
	l := req.lookup
	if o, err := req.override(); err == nil && !l.Given() {
		l = lookupForTarget(&o)
	}
	result.HasClient = l.Given()
	if result.HasClient {
		others, err := h.otherServers(req.ctx)
		v := h.viewClient(req.ctx, l, others, err)
		result.InTheWay = v.InTheWay
		result.Unsure = v.ClientError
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
	put := operate.Preview
	if req.confirmed {
		put = operate.Put
	}
	change, err := put(req.ctx, h.engine, kind, o)
	lines := []string{operate.Describe(&change.InForce)}
	if change.Note != "" {
		lines = append(lines, change.Note)
	}
	return lines, err
}

func (h *handler) lift(req *request) (lines []string, err error) {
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
	for i := range lifted {
		lines = append(lines, operate.Describe(&lifted[i]))
	}
	return lines, err
}
