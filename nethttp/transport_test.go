package ratelimit_test

import (
	"context"
	"net/http"
	"net/http/httptest"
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
