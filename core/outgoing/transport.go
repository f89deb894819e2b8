// Package outgoing is the implementation of Transport in the adapter for net/http. An
// application uses it from there.
package outgoing

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// RejectedError is Transport's error for a request that it did not send: its context
// would have ended first, too many were waiting, its host is blocked, or the store is down.
type RejectedError struct {
	Host     string
	Decision core.Decision

	hadDeadline bool
}

// Error names the host, the cause and the fix.
func (e *RejectedError) Error() string {
	d := e.Decision
	var cause string
	switch {
	case d.Blocked():
		cause = fmt.Sprintf("an operator has blocked it for another %v; lift the block to send sooner", d.RetryAfter.Round(time.Second))
	case d.Outcome == core.Unavailable:
		cause = "the store is down, and onStoreFailure is deny; try again shortly"
	case d.RetryAfter == 0:
		cause = "it costs more than the whole quota; lower its cost, or raise the limit"
	case e.hadDeadline && isPaused(d):
		cause = fmt.Sprintf("the host has asked for a pause, of which %v is left; give it a later deadline", d.RetryAfter)
	case e.hadDeadline:
		cause = fmt.Sprintf("it could go in %v; give it a later deadline, or send fewer", d.RetryAfter)
	default:
		cause = "too many calls are waiting; send fewer at a time"
	}
	return fmt.Sprintf("ratelimit: the request to %s was not sent, as %s", e.Host, cause)
}

type subjectKey struct{}

// WithSubject returns a context for a call that Transport counts as this subject.
func WithSubject(ctx context.Context, s core.Subject) context.Context {
	return context.WithValue(ctx, subjectKey{}, s)
}

// Transport paces the requests that go through base.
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
	subject, _ := r.Context().Value(subjectKey{}).(core.Subject)
	subject.Identity.ID = cmp.Or(subject.Identity.ID, host)
	d, err := waitToCall(r.Context(), t.engine, subject, t.policies)
	if err == nil && !d.Allowed() {
		_, hasDeadline := r.Context().Deadline()
		err = &RejectedError{Host: host, Decision: d, hadDeadline: hasDeadline}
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
	res, err = t.base.RoundTrip(r)
	if err == nil {
		heed(r.Context(), t.engine, subject, res)
	}
	return res, err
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
	half, halfClosable := body.(halfCloser)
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
	halfCloser
}

// halfCloser is what a ReverseProxy looks for on both ends of an upgraded connection.
type halfCloser interface{ CloseWrite() error }
