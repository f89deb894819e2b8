package pgstore_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/refadapter"
	"github.com/ratelimit/ratelimit/core/pgstore/internal/pgtest"
)

// On Redis, such a route also registers its endpoint, to tell its counters from the first release's.
func TestARouteForAnyMethodStoresOnlyItsCounter(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	s, mux := start(t, on(server), strict("9/hour")), http.NewServeMux()
	mux.Handle("/any", refadapter.Wrap(adapter.Limit(s.Engine, "1/hour"), mux, nil, http.NotFoundHandler()))
	for _, want := range []int{http.StatusNotFound, http.StatusTooManyRequests} {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/any", http.NoBody))
		require.Equal(t, want, w.Code)
	}
	assert.EqualValues(t, 1, value[int64](connect(t, server), "SELECT count(*) FROM ratelimit_counters"))
}
