package main

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

func TestOverTCP(t *testing.T) {
	program := e2e.Build(t, ".")
	for framework := range frameworks {
		t.Run(framework+" counts down", func(t *testing.T) {
			url := e2e.Start(t, program, "-framework", framework)
			for left := 9; left >= 0; left-- {
				res := e2e.Get(t, url+"/ping")
				assert.Equal(t, "pong\n", res.Body)
				assert.Contains(t, res.Header.Get("RateLimit"), fmt.Sprintf(`"ping";r=%d;t=`, left))
			}
			res := e2e.Get(t, url+"/ping", "X-Forwarded-For: 198.51.100.1")
			assert.Equal(t, 429, res.Status)
			assert.NotEmpty(t, res.Header.Get("Retry-After"))
			assert.Contains(t, res.Body, `"violated-policies":["ping"]`)
			assert.Equal(t, 200, e2e.Get(t, url+"/healthz").Status)
		})
		t.Run(framework+" limits logins", func(t *testing.T) {
			url := e2e.Start(t, program, "-framework", framework, "-config", "limits.yaml")
			login := func(password string) func() e2e.Response {
				return func() e2e.Response { return e2e.Send(t, "POST", url+"/login", "password="+password) }
			}
			assert.Equal(t, []int{204, 204, 204, 204}, e2e.Statuses(4, login("secret")))
			assert.Equal(t, []int{401, 401, 401, 429}, e2e.Statuses(4, login("wrong")))
		})
		t.Run(framework+" limits users", func(t *testing.T) {
			url := e2e.Start(t, program, "-framework", framework)
			assert.Equal(t, 401, e2e.Get(t, url+"/api/me").Status)
			assert.Equal(t, []int{200, 200, 200, 200, 200, 429}, e2e.Statuses(6, func() e2e.Response {
				return e2e.Get(t, url+"/api/me", "Authorization: Bearer alice")
			}))
			assert.Equal(t, []int{202, 202, 429}, e2e.Statuses(3, func() e2e.Response {
				return e2e.Send(t, "POST", url+"/api/export", "", "Authorization: Bearer bob")
			}))
		})
	}
	t.Run("a rule without a route stops start-up", func(t *testing.T) {
		out, err := exec.Command(program, "-config", e2e.File(t, "limits.yaml", "routes: {POST /logn: 1/s}")).CombinedOutput()
		require.Error(t, err)
		assert.Contains(t, string(out), `did you mean "POST /login"?`)
	})
}
