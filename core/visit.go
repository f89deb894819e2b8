package core

import (
	"context"
	"net/http"
	"reflect"
	"strings"
	"sync"
)

// visit carries a flow from one middleware to the next. It is the request's
// context, and holds the request itself and room for its headers, so that
// keeping state costs one allocation. It is never reused: handlers may keep it.
type visit struct {
	context.Context
	// outer is another engine's visit on the same request.
	outer *visit

	mu   sync.Mutex
	flow flow
	// due is the application's functions that unlock has to call.
	due        []func()
	entries    []entry
	entrySpace [3]entry

	request         http.Request
	headerSpace     headerSpace
	headerSpaceUsed bool
}

// entry is a stage that the request has entered, and its headers at the time.
type entry struct {
	stage  *Stage
	header http.Header
}

type visitKey struct{}

// newVisit starts a visit that has entered the stage.
func newVisit(s *Stage, rules *ruleset, p *plan, r *http.Request) *visit {
	v := &visit{Context: r.Context()}
	v.outer = lastVisit(v.Context)
	v.flow.engine, v.flow.rules, v.flow.plan, v.flow.visit, v.flow.ctx = s.engine, rules, p, v, v
	v.request, v.flow.http = *r.WithContext(v), &v.request
	v.entries = append(v.entrySpace[:0], entry{s, r.Header})
	return v
}

// Value implements context.Context.
func (v *visit) Value(key any) any {
	if key == (visitKey{}) {
		return v
	}
	return v.Context.Value(key)
}

func lastVisit(ctx context.Context) *visit {
	v, _ := ctx.Value(visitKey{}).(*visit)
	return v
}

func (e *Engine) visitOf(ctx context.Context) *visit {
	v := lastVisit(ctx)
	for v != nil && v.flow.engine != e {
		v = v.outer
	}
	return v
}

// enter reports false for a sub-request, as of a batch, which has only inherited
// the context: it comes to a stage again, and has headers of its own.
func (v *visit) enter(s *Stage, r *http.Request) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, earlier := range v.entries {
		if earlier.stage == s {
			return reflect.ValueOf(earlier.header).Pointer() == reflect.ValueOf(r.Header).Pointer()
		}
	}
	v.entries = append(v.entries, entry{s, r.Header})
	return true
}

// run is flow.run under the lock.
func (v *visit) run(s *Stage, w http.ResponseWriter, r *http.Request, rt *Route, again bool) (Pass, error) {
	v.mu.Lock()
	f, panicked := &v.flow, true
	defer func() {
		if panicked { // in the identity function, for one
			f.ending.end(http.StatusInternalServerError)
		}
		v.unlock()
	}()
	if f.ending = nil; again && (s.kind == beforeAuth || f.plan == nil && s.kind == afterAuth) {
		f.plan = f.rules.planFor(r, rt)
	}
	pass, err := f.run(s, w, r, rt)
	panicked = false
	return pass, err
}

// unlock calls what is due only afterwards, as that may use the visit.
func (v *visit) unlock() {
	due := v.due
	v.due = nil
	v.mu.Unlock()
	for _, done := range due {
		defer done()
	}
}

func (v *visit) takeHeaderSpace() *headerSpace {
	if v == nil || v.headerSpaceUsed {
		return nil
	}
	v.headerSpaceUsed = true
	return &v.headerSpace
}

// shareUploads lets the server delete the temporary files of a multipart form.
// It looks for them on its own request, and the handler will parse our copy.
func (v *visit) shareUploads(original *http.Request, pass *Pass) {
	if original.ContentLength == 0 || !strings.Contains(strings.ToLower(original.Header.Get("Content-Type")), "multipart/") {
		return
	}
	pass.Ending = v.flow.end()
	pass.Ending.done = append(pass.Ending.done, func() { original.MultipartForm = v.request.MultipartForm })
}
