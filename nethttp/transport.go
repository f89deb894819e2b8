package ratelimit

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter/httpadapter"
)

// RejectedError is Transport's error for a request that it did not send: its
// context would have ended first, too many were waiting, or the store is down.
type RejectedError struct {
	Host     string
	Decision core.Decision
}

// Error names the host and the wait.
func (e *RejectedError) Error() string {
	return fmt.Sprintf("ratelimit: the request to %s was %s, and could go in %v; give it a later deadline, or send fewer", e.Host, e.Decision.Outcome, e.Decision.RetryAfter)
}

// Transport paces outgoing requests: each waits for the policies as in
// Engine.Wait, with the target's host as the identity. It holds a concurrency
// slot until the response's body is closed. A nil base is http.DefaultTransport.
func Transport(engine *core.Engine, base http.RoundTripper, policies ...string) http.RoundTripper {
	return &transport{engine, cmp.Or(base, http.DefaultTransport), policies}
}

type transport struct {
	engine   *core.Engine
	base     http.RoundTripper
	policies []string
}

func (t *transport) RoundTrip(r *http.Request) (res *http.Response, err error) {
	host := strings.TrimSuffix(strings.ToLower(r.URL.Hostname()), ".")
	d, err := t.engine.Wait(r.Context(), core.Subject{Identity: core.Identity{ID: host}}, t.policies...)
	if err == nil && !d.Allowed() {
		err = &RejectedError{host, d}
	}
	if err != nil {
		if r.Body != nil {
			_ = r.Body.Close() // as a RoundTripper must
		}
		return nil, err
	}
	release := func() { d.Release(context.Background()) }
	defer func() {
		if res == nil || res.Body == nil {
			release()
		} else {
			res.Body = releasing(res.Body, release)
		}
	}()
	return t.base.RoundTrip(r)
}

// CloseIdleConnections lets http.Client's reach the base.
func (t *transport) CloseIdleConnections() {
	if base, ok := t.base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

// releasing returns a body with the same abilities, whose Close also calls release.
func releasing(body io.ReadCloser, release func()) io.ReadCloser {
	plain := releasingBody{body, release}
	writer, upgraded := body.(io.Writer)
	half, halfClosable := body.(httpadapter.HalfCloser)
	switch {
	case upgraded && halfClosable:
		return halfClosableBody{upgradedBody{plain, writer}, half}
	case upgraded:
		return upgradedBody{plain, writer}
	default:
		return plain
	}
}

type releasingBody struct {
	io.ReadCloser
	release func()
}

func (b releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}

// upgradedBody is that of a 101, which can be written to.
type upgradedBody struct {
	releasingBody
	io.Writer
}

type halfClosableBody struct {
	upgradedBody
	httpadapter.HalfCloser
}
