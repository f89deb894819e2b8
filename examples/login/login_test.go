package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

type attempt func(user, password string) e2e.Response

func at(t *testing.T, url string) attempt {
	return func(user, password string) e2e.Response {
		return e2e.Send(t, "POST", url+"/login", "user="+user+"&password="+password)
	}
}

func (try attempt) times(n int, user, password string) []int {
	return e2e.Statuses(n, func() e2e.Response { return try(user, password) })
}

func TestParallelGuesses(t *testing.T) {
	program := e2e.Build(t, ".")
	for tries, account := range map[int]func(int) string{
		5:  func(i int) string { return []string{"ann", "ANN", "+ann"}[i%3] },
		10: func(i int) string { return fmt.Sprint("user", i) },
	} {
		try := at(t, e2e.Start(t, program))
		responses := e2e.Parallel(100, func(i int) e2e.Response { return try(account(i), "wrong") })
		assert.Len(t, responses[401], tries)
		assert.Len(t, responses[429], 100-tries)
	}
}

func TestSuccessClearsTheAccountButNotTheAddress(t *testing.T) {
	rig := limittest.New(t, "limits.yaml")
	try := at(t, e2e.Serve(t, rig.Engine, routes))
	assert.Equal(t, []int{401, 401, 401, 401}, try.times(4, "ann", "wrong"))
	assert.Equal(t, []int{204}, try.times(1, "ann", "correct"))
	assert.Equal(t, []int{401, 401, 401, 401, 401, 429}, try.times(6, "ann", "wrong"))
	assert.Equal(t, "900", try("ann", "correct").Header.Get("Retry-After"))

	assert.Equal(t, []int{204, 204, 204}, try.times(3, "bob", "correct"))
	assert.Equal(t, []int{401, 429}, try.times(2, "cy", "wrong"), "the address has had its ten")
	rig.Clock.Advance(15 * time.Minute)
	assert.Equal(t, []int{204}, try.times(1, "ann", "correct"))
}

func TestAttemptsUnderWayAreNoFailures(t *testing.T) {
	rig := limittest.New(t, "limits.yaml")
	try := at(t, e2e.Serve(t, rig.Engine, routes))
	assert.Equal(t, []int{401, 401, 401, 401}, try.times(4, "ann", "wrong"))
	underWay, err := rig.Engine.Take(t.Context(), core.Subject{Identity: core.Identity{ID: "ann"}}, "failuresPerAccount")
	require.NoError(t, err)
	assert.Equal(t, "1", try("ann", "correct").Header.Get("Retry-After"))

	require.NoError(t, underWay.Cancel(t.Context()))
	assert.Equal(t, []int{204}, try.times(1, "ann", "correct"))
}

func TestANetworkThatKeepsGuessingIsBannedForLonger(t *testing.T) {
	rig := limittest.New(t, "limits.yaml")
	try := at(t, e2e.Serve(t, rig.Engine, routes))
	for _, ban := range []time.Duration{15 * time.Minute, time.Hour, 24 * time.Hour} {
		for i := range 10 {
			assert.Equal(t, 401, try(fmt.Sprint("user", i), "wrong").Status)
		}
		assert.Equal(t, fmt.Sprint(ban.Seconds()), try("ann", "correct").Header.Get("Retry-After"))
		rig.Clock.Advance(ban)
	}
}

func TestGuessesStayLimitedWhileTheStoreIsDown(t *testing.T) {
	rig := limittest.New(t, "limits.yaml")
	rig.FailStore()
	assert.Equal(t, []int{401, 401, 401, 401, 401, 429}, at(t, e2e.Serve(t, rig.Engine, routes)).times(6, "ann", "wrong"))
}
