package overrides

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/kvstore"
	"github.com/ratelimit/ratelimit/core/redisstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// counting counts the lines that a table reads.
type counting struct {
	store.OverrideLog
	lines atomic.Int64
}

func (c *counting) ReadOverrides(ctx context.Context, from int64) (store.OverridePage, error) {
	page, err := c.OverrideLog.ReadOverrides(ctx, from)
	c.lines.Add(int64(len(page.Lines)))
	return page, err
}

func onEachStore(t *testing.T, test func(t *testing.T, open func() *Table)) {
	for name, s := range map[string]store.Store{"redis": redisstore.Store{URL: redistest.Start(t).URL(), Timeout: time.Minute}, "file": kvstore.Store{Dir: t.TempDir()}} {
		t.Run(name, func(t *testing.T) {
			test(t, func() *Table {
				now, log := func() int64 { return time.Now().UnixMicro() }, slog.New(slog.DiscardHandler)
				counters, err := s.Open(store.Env{Now: now, Logger: log, Algorithms: algorithm.Builtin()})
				require.NoError(t, err)
				stored, _ := counters.(store.OverrideLog)
				table := NewTable(&counting{OverrideLog: stored}, now, Observer{Failed: func(err error, _ int, _ bool) { t.Error(err) }, Lost: func(n int) { t.Error("lost", n) }})
				t.Cleanup(func() { table.Close(); assert.NoError(t, counters.Close()) })
				table.Any()
				return table
			})
		})
	}
}

func blocks(from, n int) (all []api.Override) {
	for i := from; i < from+n; i++ {
		all = append(all, api.Override{Kind: Block, IP: netip.PrefixFrom(address(i), 32), Until: time.Now().Add(time.Hour)})
	}
	return all
}

func address(i int) netip.Addr {
	return netip.AddrFrom4([4]byte{100, byte(i >> 16), byte(i >> 8), byte(i)})
}

func change(t *testing.T, table *Table, changes ...api.Override) {
	assert.NoError(t, table.Change(t.Context(), func() ([]api.Override, error) { return changes, nil }))
}

func TestParallelChangesLoseNoneOfEachOther(t *testing.T) {
	onEachStore(t, func(t *testing.T, open func() *Table) {
		tables, idle := []*Table{open(), open(), open()}, open()
		var wg sync.WaitGroup
		for n, table := range tables {
			wg.Go(func() {
				for round := range 12 { // enough to compact the log several times
					some := blocks(10_000*n+100*round, 100)
					change(t, table, some...)
					for i := range some {
						some[i] = Lifted(&some[i])
					}
					change(t, table, some[1:]...)
				}
			})
		}
		wg.Wait()
		for _, table := range append(tables, idle, open()) {
			all, err := table.List(t.Context())
			require.NoError(t, err)
			assert.Len(t, all, 36)
			assert.Len(t, table.Find(address(20_100), "", nil), 1)
			assert.Empty(t, table.Find(address(20_101), "", nil))
		}
		assert.Less(t, lineCount(open()), int64(1500))
	})
}

func lineCount(table *Table) int64 {
	stored, _ := table.stored.(*counting)
	return stored.lines.Swap(0)
}

func TestOneChangeIsOneLineToRead(t *testing.T) {
	onEachStore(t, func(t *testing.T, open func() *Table) {
		writer := open()
		change(t, writer, blocks(0, 3000)...)
		reader := open()
		require.EqualValues(t, 3000, lineCount(reader))
		change(t, writer, blocks(3000, 1)...)
		require.Eventually(t, func() bool { return reader.Find(address(3000), "", nil) != nil }, 20*time.Second, time.Millisecond)
		assert.EqualValues(t, 1, lineCount(reader))
	})
}

func TestTheMostThatAStoreHolds(t *testing.T) {
	table := NewTable(nil, func() int64 { return time.Now().UnixMicro() }, Observer{})
	change(t, table, blocks(0, Max)...)
	change(t, table, blocks(7, 1)...)
	assert.ErrorContains(t, table.Change(t.Context(), func() ([]api.Override, error) { return blocks(Max, 1), nil }), "100,000")
}
