//go:build slow

package pgstore_test

import (
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/testsupport/pgtest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/limittest"
)

func TestSuiteBehindADelay(t *testing.T) {
	t.Parallel()
	proxy := redistest.StartProxy(t, pgtest.Start(t).Addr, time.Millisecond)
	limittest.TestStore(t, fresh(pgtest.URLAt(proxy.Addr)))
}

func TestSuiteThroughPgBouncer(t *testing.T) {
	t.Parallel()
	limittest.TestStore(t, fresh(pgtest.URLAt(pgtest.StartBouncer(t, pgtest.Start(t)))))
}
