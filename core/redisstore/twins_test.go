package redisstore_test

import (
	"testing"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/ban"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/internal/counting/notice"
	"github.com/ratelimit/ratelimit/core/internal/counting/reset"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

func TestLeasesAgreeWithGo(t *testing.T) {
	t.Parallel()
	limittest.TestAgreement(t, lease.Holders, on(redistest.Start(t)), 2000)
}

func TestBansAgreeWithGo(t *testing.T) {
	t.Parallel()
	limittest.TestAgreement(t, ban.Algorithm, on(redistest.Start(t)), 2000)
}

func TestMarksClaimsAndPausesAgreeWithGo(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for _, a := range []*algorithm.Algorithm{reset.Algorithm, notice.Algorithm, ban.Pause} {
		limittest.TestAgreement(t, a, redisstore.Store{URL: server.URL(), Prefix: a.Name, Timeout: patient}, 2000)
	}
}
