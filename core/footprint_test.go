//go:build !race

// The race detector allocates, and makes sync.Pool forget.

package core_test

import (
	"encoding/binary"
	"fmt"
	"net/http"
	"net/netip"
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
)

func TestAllocations(t *testing.T) {
	for _, a := range algorithm.Builtin() {
		if a.KeepsLog {
			continue
		}
		e, ctx := start(t, core.Config{Policies: map[string]core.Policy{
			"ip":   {Rate: "1000000/hour", Algorithm: a.Name},
			"user": {Rate: "50/hour", Algorithm: a.Name, Key: []string{"identity"}},
		}}), t.Context()
		subject := core.Subject{IP: address(1), Identity: core.Identity{ID: "ann"}}
		var outcome core.Outcome
		allocations := func(policy string) float64 {
			return testing.AllocsPerRun(100, func() {
				d, _ := e.Take(ctx, subject, policy)
				outcome = d.Outcome
			})
		}
		assert.LessOrEqual(t, allocations("ip"), 1.0, "%s: the flag that copies of the decision share", a.Name)
		allocations("user")
		assert.Zero(t, allocations("user"), "%s: a rejection has no receipt", a.Name)
		assert.Equal(t, core.Rejected, outcome)
	}
}

func address(n int) netip.Addr {
	var bytes [4]byte
	binary.BigEndian.PutUint32(bytes[:], uint32(n))
	return netip.AddrFrom4(bytes)
}

func TestFootprintOfAFlood(t *testing.T) {
	e, ctx := start(t, core.Config{Policies: map[string]core.Policy{"p": {Rate: "5/hour"}}}), t.Context()
	blocked := core.Subject{IP: address(0), Cost: 5}
	d, err := e.Take(ctx, blocked, "p")
	require.NoError(t, err)
	require.True(t, d.Allowed())
	for n := range 3_000_000 {
		if d, _ = e.Take(ctx, core.Subject{IP: address(n + 1)}, "p"); !d.Allowed() {
			t.Fatalf("client %d was rejected", n)
		}
	}
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	t.Logf("heap: %.1f MiB", float64(memory.HeapAlloc)/(1<<20))
	assert.Less(t, memory.HeapAlloc, uint64(70<<20))
	blocked.Cost = 1
	d, err = e.Take(ctx, blocked, "p")
	require.NoError(t, err)
	assert.False(t, d.Allowed())
}

// allocated returns the bytes that some work allocates.
func allocated(work func()) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc - before.TotalAlloc)
}

func TestFootprintOfManyRatesRoutesAndMountsIsLinear(t *testing.T) {
	for name, work := range map[string]func(n int){
		"rates": func(n int) {
			negotiated := func(r core.Request) (core.Plan, error) { return core.Plan{Rate: r.Identity.ID + "/hour"}, nil }
			e := start(t, core.Config{Policies: map[string]core.Policy{"p": {Rate: "1/hour", RateFunc: negotiated}}})
			for i := range 3 * n {
				describeTake(e, user(strconv.Itoa(1+i/3)), "p")
			}
		},
		"routes and mounts": func(n int) {
			e, mux := start(t, parse(t, "routes: {/*: 9/hour}")), http.NewServeMux()
			for i := range n {
				mux.Handle(fmt.Sprint("/", i), limit(e, mux, ok, "9/minute"))
			}
			for i := range 3 * n {
				get(mux, fmt.Sprint("/", i/3))
			}
		},
	} {
		small, large := allocated(func() { work(500) }), allocated(func() { work(8000) })
		assert.Less(t, large, 1.5*16*small, name)
	}
}
