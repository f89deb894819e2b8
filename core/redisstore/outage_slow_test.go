//go:build slow

package redisstore_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/internal/testsupport/outagemodel"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/servertest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

func TestTwoServersInRealOutages(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			server := servertest.StartDurable(t)
			proxy := redistest.StartProxy(t, server.Addr, 2*time.Millisecond)
			outagemodel.Run(t, redisstore.Store{URL: "redis://" + proxy.Addr}, seed,
				outagemodel.Fault{Name: "frozen", Begin: server.Pause, End: server.Resume},
				outagemodel.Fault{Name: "killed", Begin: server.Kill, End: server.Restart},
				outagemodel.Fault{Name: "frozen, and then killed", Begin: server.Pause, End: server.Restart},
				outagemodel.Fault{Name: "losing a reply", Begin: proxy.LoseNextReply, End: func() {}},
				outagemodel.Fault{
					Name:  "full",
					Begin: func() { server.Do("config set maxmemory 1") },
					End:   func() { server.Do("config set maxmemory 0") },
				},
			)
		})
	}
}

func TestAnOutageThatOutlastsTheOpenChargesBansNoHonestNetwork(t *testing.T) {
	t.Parallel()
	server := servertest.StartDurable(t)
	proxy := redistest.StartProxy(t, server.Addr, 0)
	s, other := start(t, redisstore.Store{URL: "redis://" + proxy.Addr}, servertest.LoginRecipe), start(t, servertest.ByDefault(server), servertest.LoginRecipe)
	require.Equal(t, http.StatusOK, other.GoodLogin())
	end := s.BeginLogins(10)
	server.Kill()
	proxy.Refuse(true)
	end()
	time.Sleep(17 * time.Second) // a lease, and the second that its key outlives it

	server.Restart()
	other.AwaitDelivery()
	time.AfterFunc(200*time.Millisecond, func() { proxy.Refuse(false) }) // the refunds come after the login
	assert.Equal(t, http.StatusOK, other.GoodLogin())
}
