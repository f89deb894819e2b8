package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

func TestClientsSeeTheSameLimitAtEachStep(t *testing.T) {
	program := e2e.Build(t, ".")
	for step, search := range map[string][]int{"before": {429, 429, 429}, "during": {200, 200, 429}, "after": {200, 200, 429}} {
		url := e2e.Start(t, program, "-step", step)
		for _, want := range []int{200, 200, 200, 429} {
			res := e2e.Get(t, url+"/orders", "User: ann")
			assert.Equal(t, want, res.Status, step)
			assert.Equal(t, "3", res.Header.Get("X-RateLimit-Limit"), step)
		}
		assert.Equal(t, search, e2e.Statuses(3, func() e2e.Response { return e2e.Get(t, url+"/search", "User: ann") }), step)
	}
}
