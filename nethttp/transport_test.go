package ratelimit_test

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/limittest"
	ratelimit "github.com/ratelimit/ratelimit/nethttp"
)

func TestTransport(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	rig := limittest.FromConfig(t, core.Config{Policies: map[string]core.Policy{
		"rate": {Rate: "2/hour", Key: []string{"identity"}}, "slot": {Concurrent: 1, Key: []string{"identity"}},
	}})
	client := http.Client{Transport: ratelimit.Transport(rig.Engine, nil, "rate", "slot")}
	defer client.CloseIdleConnections()
	send := func(url string, within time.Duration) (*http.Response, error) {
		ctx, cancel := context.WithTimeout(t.Context(), within)
		t.Cleanup(cancel)
		r, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
		return client.Do(r)
	}
	open, err := send(server.URL, time.Minute)
	require.NoError(t, err)
	_, err = send(server.URL, 20*time.Millisecond) //nolint:bodyclose // there is no response
	require.Error(t, err, "an open body holds the slot")
	require.NoError(t, open.Body.Close())
	res, err := send(server.URL, time.Minute)
	require.NoError(t, err)
	require.NoError(t, res.Body.Close())

	var rejected *ratelimit.RejectedError
	_, err = send(server.URL, time.Minute) //nolint:bodyclose // there is no response
	require.ErrorAs(t, err, &rejected)
	assert.Equal(t, time.Hour, rejected.Decision.RetryAfter)
	res, err = send(strings.Replace(server.URL, "127.0.0.1", "localhost", 1), time.Minute)
	require.NoError(t, err, "each host has its own quota")
	require.NoError(t, res.Body.Close())
}

// receiver answers each call as its headers ask, and counts them.
type receiver struct{ calls int }

func (rc *receiver) RoundTrip(r *http.Request) (*http.Response, error) {
	rc.calls++
	status, _ := strconv.Atoi(cmp.Or(r.Header.Get("Status"), "200"))
	return &http.Response{StatusCode: status, Header: r.Header, Body: http.NoBody}, nil
}

// caller's calls have too little time to wait for anything.
type caller struct {
	*limittest.Rig
	receiver
	t *testing.T
}

func newCaller(t *testing.T) *caller {
	return &caller{t: t, Rig: limittest.FromConfig(t, core.Config{Policies: map[string]core.Policy{"p": {Rate: "100/day", Key: []string{"identity"}}}})}
}

// call returns the status, or else the time until the call could go.
func (c *caller) call(ctx context.Context, url string, header http.Header) (status int, wait time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, 900*time.Millisecond)
	defer cancel()
	r := httptest.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	r.Header = header
	res, err := ratelimit.Transport(c.Engine, &c.receiver, "p").RoundTrip(r)
	if rejected, ok := errors.AsType[*ratelimit.RejectedError](err); ok {
		return 0, rejected.Decision.RetryAfter
	}
	require.NoError(c.t, err)
	require.NoError(c.t, res.Body.Close())
	return res.StatusCode, 0
}

func (c *caller) waitFor(ctx context.Context, url string) time.Duration {
	_, wait := c.call(ctx, url, nil)
	return wait
}

func TestTransportHeedsRetryAfter(t *testing.T) {
	const date = "a date in 90 s"
	for _, test := range []struct {
		status     int
		retryAfter string
		want       time.Duration
	}{
		{429, "3", 3 * time.Second}, {503, "120", 2 * time.Minute}, {429, date, 90 * time.Second},
		{429, "86400", time.Hour}, {429, "99999999999999999999999", time.Hour},
		{429, "", 0}, {429, "0", 0}, {429, "-5", 0}, {429, "soon", 0}, {429, "Mon, 01 Jan 2001 00:00:00 GMT", 0}, {301, "3", 0},
	} {
		c, ctx := newCaller(t), t.Context()
		retryAfter := strings.Replace(test.retryAfter, date, c.Clock.Now().Add(90*time.Second).Format(http.TimeFormat), 1)
		status, _ := c.call(ctx, "http://a.test/", http.Header{"Status": {strconv.Itoa(test.status)}, "Retry-After": {retryAfter}})
		assert.Equal(t, test.status, status, "the response is the caller's")
		assert.Equal(t, 1, c.calls, "nothing is retried")
		assert.Equal(t, test.want, c.waitFor(ctx, "http://A.test:8080/other"), test)
		assert.Zero(t, c.waitFor(ctx, "http://b.test/"))
		c.Clock.Advance(test.want)
		assert.Zero(t, c.waitFor(ctx, "http://a.test/"), test)
	}
}

func TestWithSubject(t *testing.T) {
	c := newCaller(t)
	ann := ratelimit.WithSubject(t.Context(), core.Subject{Identity: core.Identity{ID: "ann"}, Cost: 60})
	c.call(ann, "http://a.test/", http.Header{"Status": {"429"}, "Retry-After": {"3"}})
	assert.Zero(t, c.waitFor(t.Context(), "http://a.test/"), "the pause is the identity's")
	assert.Equal(t, 3*time.Second, c.waitFor(ratelimit.WithSubject(ann, core.Subject{Identity: core.Identity{ID: "ann"}}), "http://b.test/"))
	assert.Equal(t, 24*time.Hour, c.waitFor(ann, "http://a.test/"), "its cost was 60")
	assert.Equal(t, 24*time.Hour, c.waitFor(ratelimit.WithSubject(t.Context(), core.Subject{Cost: 100}), "http://a.test/"), "without an ID it is the host's")
}

func TestARejectedCallIsToldItsOwnFix(t *testing.T) {
	c := newCaller(t)
	_, err := c.Engine.Block(t.Context(), core.Override{Identity: "blocked.test", For: time.Hour})
	require.NoError(t, err)
	failure := func(ctx context.Context, url string) error {
		_, err := ratelimit.Transport(c.Engine, &c.receiver, "p").RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)) //nolint:bodyclose // there is none
		return err
	}
	assert.EqualError(t, failure(t.Context(), "http://blocked.test/"),
		"ratelimit: the request to blocked.test was not sent, as an operator has blocked it for another 1h0m0s; lift the block to send sooner")
	assert.ErrorContains(t, failure(ratelimit.WithSubject(t.Context(), core.Subject{Cost: 101}), "http://a.test/"), "lower its cost")

	c.Exhaust(core.Subject{Identity: core.Identity{ID: "a.test"}}, "p")
	soon, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	assert.ErrorContains(t, failure(soon, "http://a.test/"), "it could go in 24h0m0s; give it a later deadline")
	c.call(t.Context(), "http://b.test/", http.Header{"Status": {"429"}, "Retry-After": {"600"}})
	assert.ErrorContains(t, failure(soon, "http://b.test/"), "the host has asked for a pause, of which 10m0s is left")
}
