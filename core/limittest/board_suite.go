package limittest

import (
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

func testBoards(t *testing.T, newStore NewStore) {
	now := func() int64 { return time.Now().UnixMicro() }
	counters, err := newStore(t).Open(store.Env{Now: now, Logger: slog.New(slog.DiscardHandler), Algorithms: algorithm.Builtin()})
	require.NoError(t, err)
	defer func() { require.NoError(t, counters.Close()) }()
	board, ok := counters.(store.Board)
	if !ok {
		t.Skip("the store is no store.Board")
	}
	read := func(name string) []string {
		texts, err := board.ReadBoard(t.Context(), name)
		assert.NoError(t, err)
		return slices.Sorted(slices.Values(texts))
	}
	assert.Empty(t, read("one"))

	require.NoError(t, board.Post(t.Context(), "one", "a", "replaced", time.Minute))
	require.NoError(t, board.Post(t.Context(), "one", "a", "kept \n\"ž", time.Minute))
	require.NoError(t, board.Post(t.Context(), "two", "a", "elsewhere", time.Minute))
	require.NoError(t, board.Post(t.Context(), "one", "b", "expires", 100*time.Millisecond))
	time.Sleep(200 * time.Millisecond)
	assert.Equal(t, []string{"kept \n\"ž"}, read("one"), "a short post takes no longer one with it")
	assert.Equal(t, []string{"elsewhere"}, read("two"))
}
