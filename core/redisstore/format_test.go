package redisstore_test

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/admin"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
)

// The keys and records here are worked out from the manual's "Stored formats" alone.
func TestClaimsAndMarksAreStoredAsDocumented(t *testing.T) {
	t.Parallel()
	server, now := redistest.Start(t), time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	onClock := func(cfg *core.Config) { cfg.Clock = clockwork.NewFakeClockAt(now) }
	s := start(t, on(server), "policies: {p: {rate: 2/minute, key: global, notifyAt: 50%, settle: true}}", onClock, new(inbox).observe)
	d := s.TakeAs("ann", "p")
	require.NoError(t, d.Settle(t.Context(), 1))
	require.NoError(t, d.Cancel(t.Context()))

	hash := func(text string) uint64 {
		sum := sha256.Sum256([]byte(text))
		return binary.BigEndian.Uint64(sum[:])
	}
	recordOf := func(word string) (record [3]int64) {
		client := sha256.Sum256([]byte("g"))
		counter := hash(`"policy p" "fixed-window" 60000000 0 ["global"]`) ^ hash(word)
		value, err := server.Admin.Get(t.Context(), fmt.Sprintf("ratelimit:v1:{%x}:%016x", client[:16], counter)).Bytes()
		require.NoError(t, err, server.Keys())
		_, err = binary.Decode(value[1:], binary.BigEndian, &record)
		require.NoError(t, err)
		return record
	}

	claim := recordOf("notice 50")
	assert.Equal(t, []int64{now.Add(time.Minute).UnixMicro(), 1}, claim[:2])
	assert.NotZero(t, claim[2])

	keys := server.Keys()
	require.NoError(t, s.Reset(t.Context(), user("ann"), "p"))
	assert.Subset(t, keys, server.Keys(), "a counter that is unused gets no mark")
	require.NoError(t, s.TakeAs("ann", "p").Settle(t.Context(), 1))
	require.NoError(t, s.Reset(t.Context(), user("ann"), "p"))
	mark := recordOf("reset")
	assert.Equal(t, now.UnixMicro(), mark[0])
	assert.NotZero(t, mark[1])
	assert.Zero(t, mark[2])
}

func TestSeveralAttributesAndBoardsAreStoredAsDocumented(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := start(t, on(server), twoAnHour())
	_, err := s.Block(t.Context(), core.Override{Attrs: map[string]string{"org": "acme", "model": "big"}, For: time.Hour})
	require.NoError(t, err)
	line := server.Admin.LIndex(t.Context(), overridesKey, -1).Val()
	assert.Contains(t, line, `"attr":"several","attrs":{"model":"big","org":"acme"}`)

	admin.New(s.Engine, func(*http.Request) (string, admin.Access) { return "", admin.None }, admin.AllServers())
	const board = "ratelimit:v1:{servers}"
	redistest.Await(t, "a summary", func() bool { return server.Admin.LLen(t.Context(), board).Val() == 1 })
	post := board + ":" + server.Admin.LIndex(t.Context(), board, 0).Val()
	assert.Contains(t, server.Admin.Get(t.Context(), post).Val(), `"storeUp":true`)
	assert.InDelta(t, 10*time.Second, server.Admin.PTTL(t.Context(), post).Val(), float64(5*time.Second))
}
