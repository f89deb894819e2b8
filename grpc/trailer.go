package ratelimit

import (
	"context"
	"net/http"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// trailer gathers the quota fields of a call's stages, and is the context that the first of them
// hands on. They go into the trailer, as a client retries no call that has got a header.
type trailer struct {
	context.Context
	// mu is for a handler that calls Reject in a goroutine of its own.
	mu     sync.Mutex
	fields http.Header
}

type trailerKey struct{}

func newTrailer(ctx context.Context) *trailer { return &trailer{Context: ctx, fields: http.Header{}} }

// trailerIn returns nil if no earlier stage has had any fields.
func trailerIn(ctx context.Context) *trailer {
	t, _ := ctx.Value(trailerKey{}).(*trailer)
	return t
}

// Value implements context.Context.
func (t *trailer) Value(key any) any {
	if key == (trailerKey{}) {
		return t
	}
	return t.Context.Value(key)
}

func (t *trailer) change(edit func(http.Header)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	edit(t.fields)
}

func (t *trailer) send() {
	md := metadata.MD{}
	t.change(func(fields http.Header) {
		for name, lines := range fields {
			md.Set(name, lines...)
		}
	})
	_ = grpc.SetTrailer(t, md) // a client that has left cannot be told
}
