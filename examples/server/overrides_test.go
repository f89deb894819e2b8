package main

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

func TestOverridesReachEveryProcess(t *testing.T) {
	program, command, redis := e2e.Build(t, "."), e2e.Build(t, "github.com/ratelimit/ratelimit/core/cmd/ratelimit"), e2e.Redis(t)
	for name, store := range map[string]string{
		"redis": fmt.Sprintf("{type: redis, url: 'redis://%s', timeout: 2s}", redis.Addr), "file": fmt.Sprintf("{type: file, dir: %q}", t.TempDir()),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			file := e2e.File(t, "limits.yaml", "store: "+store+`
onStoreFailure: deny
policies: {daily: {rate: 1/day, key: identity}, login: {rate: 1/minute, ban: 1h}}
routes: {/api/me: daily, /login: login}`)
			operate := func(verb string, args ...string) {
				out, err := e2e.Command(command, append([]string{verb, file}, args...)...).CombinedOutput()
				require.NoError(t, err, "%s", out)
			}
			me := func(url, user string) e2e.Response { return e2e.Get(t, url+"/api/me", "Authorization: Bearer "+user) }
			urls := []string{e2e.Start(t, program, "-config", file), e2e.Start(t, program, "-config", file)}
			require.Equal(t, 200, me(urls[0], "ann").Status)
			require.Equal(t, 429, me(urls[1], "ann").Status)
			require.Equal(t, []int{401, 429}, e2e.Statuses(2, func() e2e.Response { return e2e.Send(t, "POST", urls[0]+"/login", "") }))
			assert.Regexp(t, `^3[56]\d\d$`, e2e.Send(t, "POST", urls[1]+"/login", "").Header.Get("Retry-After"), "a ban holds across servers")

			operate("grant", "daily", "--identity", "ann", "--units", "1")
			operate("override", "daily", "--identity", "ann", "--rate", "2/day", "--for", "1h")
			operate("block", "--identity", "bob", "--for", "1h")
			operate("block", "--identity", "cy", "--for", "1s")
			time.Sleep(2 * time.Second)
			assert.Equal(t, []int{200, 200, 429}, e2e.Statuses(3, func() e2e.Response { return me(urls[1], "ann") }))
			assert.Equal(t, 200, me(urls[0], "cy").Status, "a block ends by itself")
			urls = append(urls, e2e.Start(t, program, "-config", file))
			blocked := func() {
				for _, url := range slices.Backward(urls) {
					assert.Contains(t, me(url, "bob").Body, "abnormal-usage-detected")
				}
			}
			if blocked(); name == "redis" {
				redis.Kill()
				time.Sleep(time.Second)
				require.Equal(t, 503, me(urls[0], "dan").Status)
				blocked()
			}
		})
	}
}
