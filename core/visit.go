package core

import (
	"context"
	"net/http"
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

	request         http.Request
	headerSpace     headerSpace
	headerSpaceUsed bool
}

type visitKey struct{}

func newVisit(e *Engine, rules *ruleset, p *plan, r *http.Request) *visit {
	v := &visit{Context: r.Context()}
	v.outer = lastVisit(v.Context)
	v.flow.engine, v.flow.rules, v.flow.plan, v.flow.visit, v.flow.ctx = e, rules, p, v, v
	v.request = *r.WithContext(v)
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
	const multipart = "multipart/"
	if original.ContentLength == 0 {
		return
	}
	if kind := original.Header.Get("Content-Type"); !strings.EqualFold(kind[:min(len(kind), len(multipart))], multipart) {
		return
	}
	pass.Ending = v.flow.end()
	pass.Ending.done = append(pass.Ending.done, func() { original.MultipartForm = v.request.MultipartForm })
}
