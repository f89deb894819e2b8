//go:build slow

package redisstore_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/servertest"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/redisstore"
	"github.com/ratelimit/ratelimit/core/store"
)

func TestTheScriptsOnLua54(t *testing.T) {
	t.Parallel()
	onLua54 := fresh(redisstore.Store{Client: redistest.Start(t).OnLua54()})
	for _, a := range append(algorithm.Builtin(), counting.Algorithms...) {
		t.Run(a.Name, func(t *testing.T) { limittest.TestAgreement(t, a, onLua54(t), 1500) })
	}
	t.Run("on the server's clock, with overrides", func(t *testing.T) {
		shared := onLua54(t)
		s := start(t, shared, twoAnHour("onStoreFailure: deny"))
		require.NoError(t, s.Ping(t.Context()))
		assert.Equal(t, twoThenRejected, s.Outcomes(3, "ann"))
		_, err := s.Block(t.Context(), core.Override{Identity: "bob", For: time.Hour})
		require.NoError(t, err)

		other := start(t, shared, twoAnHour("onStoreFailure: deny"))
		require.NoError(t, other.Ping(t.Context()))
		assert.True(t, other.TakeAs("bob", "p").Blocked())
	})
}

func TestAScriptThatCannotRunIsASetUpError(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for name, lua := range map[string]string{
		"it does not compile": "this is no Lua",
		// Such a chunk stands for a server that lacks what the script needs, as it ends the
		// function of the algorithms, and so runs for all of them.
		"it fails at its start": "end)() end end missing() local function algorithms(n) if n then return (function()",
	} {
		t.Run(name, func(t *testing.T) {
			unused := &algorithm.Algorithm{Name: "unused", Step: algorithm.FixedWindow.Step, Lua: lua}
			s := start(t, on(server), "policies: {p: {rate: 2/hour, key: identity, algorithm: token-bucket}}", func(cfg *core.Config) {
				cfg.Algorithms = []*algorithm.Algorithm{unused}
			})
			err := s.Ping(t.Context())
			require.ErrorIs(t, err, store.ErrSetup)
			assert.ErrorContains(t, err, "cannot run the store's Lua script")

			assert.Equal(t, twoThenRejected, s.Outcomes(3, "ann"), "no error, and so no 500")
			assert.True(t, servertest.IsLocal(s.TakeAs("ann", "p")))
			assert.Equal(t, 1, s.Log.Count("level=ERROR"), s.Log)
		})
	}
}
