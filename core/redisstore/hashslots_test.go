package redisstore_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

func TestAStageAcrossTwoSlots(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartClusterOf(t, 1)
	s := start(t, redisstore.Store{URL: "redis://" + cluster.Nodes[0].Addr, Mode: redisstore.Cluster, Timeout: patient},
		"{onStoreFailure: deny, policies: {own: {rate: 50/hour, key: identity}, all: {rate: 120/hour, key: global}}}")
	s.TakeAs("ann", "all", "own")
	calls := cluster.Nodes[0].ScriptCalls()
	require.True(t, s.TakeAs("ann", "all", "own").Allowed())
	assert.Equal(t, 3, cluster.Nodes[0].ScriptCalls()-calls, "a charge and a reading side by side, and then a charge")

	assert.Equal(t, 48, parallel(200, func(int) core.Decision { return s.TakeAs("ann", "all", "own") })[core.Allowed])
	assert.EqualValues(t, 70, s.Left("", "all"), "a blocked client drains no shared quota")
	assert.Equal(t, 70, parallel(200, func(i int) core.Decision { return s.TakeAs(fmt.Sprint(i%10), "all", "own") })[core.Allowed])
	var left int64
	for i := range 10 {
		left += s.Left(fmt.Sprint(i), "own")
	}
	assert.EqualValues(t, 500-70, left, "a rejected request spends nothing")
}
