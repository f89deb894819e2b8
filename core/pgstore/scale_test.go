//go:build scale

package pgstore_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/pgstore/internal/pgtest"
)

// Work is measured in the pages that a lookup reads, as time would depend on the machine.
func TestAMillionShortLivedClients(t *testing.T) {
	server := pgtest.Start(t, "autovacuum_naptime = 2s")
	s, db := start(t, on(server), "{onStoreFailure: deny, policies: {p: {rate: 5/second, key: identity}, kept: {rate: 5/day, key: identity}}}"), connect(t, server)
	_, err := s.Take(t.Context(), user("ann"), "kept")
	require.NoError(t, err)
	db.do("ANALYZE; SET enable_seqscan = off") // the planner now takes the table for a tiny one

	var next, admitted atomic.Int64
	var callers sync.WaitGroup
	for range 512 {
		callers.Go(func() {
			for i := next.Add(1); i <= 1_000_000; i = next.Add(1) {
				if s.take(fmt.Sprint(i)).Allowed() {
					admitted.Add(1)
				}
			}
		})
	}
	callers.Wait()
	assert.EqualValues(t, 1_000_000, admitted.Load())
	assert.Empty(t, s.log.String())

	require.Eventually(t, func() bool { return value[int](db, "SELECT count(*) FROM ratelimit_counters") == 1 }, 2*time.Minute, time.Second)
	// Autovacuum makes the room reusable, but whether it also shortens the file depends on when it runs.
	assert.Eventually(t, func() bool {
		db.do("VACUUM ratelimit_counters")
		return value[int](db, "SELECT pg_table_size('ratelimit_counters')") < 1_000_000
	}, time.Minute, time.Second)
	assert.EqualValues(t, 1, s.used("ann", "kept"))

	type pages struct {
		Hit  int `json:"Shared Hit Blocks"`
		Read int `json:"Shared Read Blocks"`
	}
	lookup := value[[]struct{ Plan pages }](db, `EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT state FROM ratelimit_counters WHERE key = '\x80'`)[0].Plan
	assert.InDelta(t, 3, lookup.Hit+lookup.Read, 2)
}
