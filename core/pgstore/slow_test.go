//go:build slow

package pgstore_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/internal/testsupport/outagemodel"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/pgstore"
	"github.com/ratelimit/ratelimit/core/pgstore/internal/pgtest"
	"github.com/ratelimit/ratelimit/core/store"
)

// spread sends each call through another of three servers' connections and batches.
type spread struct{ pgstore.Store }

type fullCounters interface {
	store.Counters
	store.Timed
	store.OverrideLog
	store.Board
}

type spreadCounters struct {
	fullCounters
	servers []store.Counters
	calls   atomic.Int64
}

func (s spread) Open(env store.Env) (store.Counters, error) {
	c := &spreadCounters{}
	for range 3 {
		opened, err := s.Store.Open(env)
		if err != nil {
			return nil, err
		}
		c.servers = append(c.servers, opened)
		c.fullCounters = opened.(fullCounters)
	}
	return c, nil
}

func (c *spreadCounters) Apply(ctx context.Context, verb store.Verb, ops []store.Op) error {
	for i := range ops {
		// One engine expects to see its own resets at once, so no server may remember a rejection.
		defer func(was bool) { ops[i].Refundable = was }(ops[i].Refundable)
		ops[i].Refundable = true
	}
	return c.servers[int(c.calls.Add(1))%len(c.servers)].Apply(ctx, verb, ops)
}

func (c *spreadCounters) Close() (err error) {
	for _, server := range c.servers {
		err = errors.Join(err, server.Close())
	}
	return err
}

func TestSuiteOnSeveralServersBehindADelay(t *testing.T) {
	t.Parallel()
	proxy := redistest.StartProxy(t, pgtest.Start(t, "max_connections = 300").Addr, time.Millisecond)
	newStore := fresh(pgtest.URLAt(proxy.Addr))
	limittest.TestStore(t, func(t *testing.T) store.Store { return spread{newStore(t).(pgstore.Store)} })
}

func TestServersBehindADelayInRealOutages(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			server := pgtest.Start(t)
			proxy := redistest.StartProxy(t, server.Addr, 2*time.Millisecond)
			s := pgstore.Store{URL: pgtest.URLAt(proxy.Addr)}
			connect(t, server).do(s.Schema())
			var db session
			begin := func(sql string) func() {
				return func() {
					db = connect(t, server)
					db.do(sql)
				}
			}
			outagemodel.RunApart(t, s, seed,
				outagemodel.Fault{
					Name:  "killed",
					Begin: func() { require.NoError(t, server.Kill()) },
					End:   func() { require.NoError(t, server.Restart()) },
				},
				outagemodel.Fault{Name: "losing a reply", Begin: proxy.LoseNextReply, End: func() {}},
				outagemodel.Fault{Name: "full", Begin: begin(fillTheDisk), End: func() { db.do(emptyTheDisk) }},
				outagemodel.Fault{Name: "making an index", Begin: begin("BEGIN; LOCK ratelimit_counters IN SHARE MODE"), End: func() { db.do("COMMIT") }},
			)
		})
	}
}

func TestSuiteThroughPgBouncer(t *testing.T) {
	t.Parallel()
	limittest.TestStore(t, fresh(pgtest.URLAt(pgtest.StartBouncer(t, pgtest.Start(t)))))
}
