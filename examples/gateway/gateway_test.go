package main

import (
	"bufio"
	"context"
	"iter"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

const path = "/v1/complete"

func complete(t *testing.T, url, tokens string) e2e.Response {
	return e2e.Send(t, "POST", url+path, "model=small&tokens="+tokens, "X-Api-Key: demo-key")
}

func TestDebtBlocksForTheRightTime(t *testing.T) {
	rig := limittest.New(t, "limits.yaml")
	url := e2e.Serve(t, rig.Engine, model(counting).routes)
	assert.Equal(t, 10, strings.Count(complete(t, url, "10").Body, "data:"))
	assert.Contains(t, complete(t, url, "790").Header.Get("RateLimit"), `"perModel";r=490`, "the unused estimate came back")

	// 200 tokens of debt and the next call's 100 refill at 10 a second.
	assert.Equal(t, "30", complete(t, url, "1").Header.Get("Retry-After"))
	rig.Clock.Advance(29 * time.Second)
	assert.Equal(t, 429, complete(t, url, "1").Status)
	rig.Clock.Advance(time.Second)
	assert.Equal(t, 200, complete(t, url, "1").Status)
}

func TestEachModelHasItsOwnTokens(t *testing.T) {
	url := e2e.Serve(t, limittest.New(t, "limits.yaml").Engine, model(counting).routes)
	complete(t, url, "600")
	for name, want := range map[string]int{"small": 429, "large": 200, "made-up": 400} {
		assert.Equal(t, want, e2e.Send(t, "POST", url+path, "tokens=1&model="+name, "X-Api-Key: demo-key").Status, name)
	}
}

func TestAClientThatHangsUpStillPays(t *testing.T) {
	endless := func(ctx context.Context, _ int) iter.Seq[string] {
		return func(yield func(string) bool) {
			for range 250 {
				yield("word")
			}
			<-ctx.Done()
		}
	}
	rig := limittest.New(t, "limits.yaml")
	r, err := http.NewRequest(http.MethodPost, e2e.Serve(t, rig.Engine, model(endless).routes)+path+"?model=small", http.NoBody)
	require.NoError(t, err)
	r.Header.Set("X-Api-Key", "demo-key")
	res, err := http.DefaultClient.Do(r)
	require.NoError(t, err)
	lines := bufio.NewScanner(res.Body)
	for range 2 * 250 {
		require.True(t, lines.Scan(), "tokens are flushed while the handler runs")
	}
	require.NoError(t, res.Body.Close())

	assert.Eventually(t, func() bool {
		d, err := rig.Engine.Peek(t.Context(), core.Subject{Identity: core.Identity{ID: "ann", Attrs: map[string]string{"model": "small"}}}, "perModel")
		return err == nil && slices.Collect(d.Quotas())[0].Remaining == 350
	}, 20*time.Second, time.Millisecond)
}

func TestAsAProgram(t *testing.T) {
	url := e2e.Start(t, e2e.Build(t, "."))
	assert.Equal(t, []int{200, 429}, e2e.Statuses(2, func() e2e.Response { return complete(t, url, "900") }))
}
