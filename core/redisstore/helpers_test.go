package redisstore_test

import (
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/crowd"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/servertest"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/redisstore"
	"github.com/ratelimit/ratelimit/core/store"
)

func TestMain(m *testing.M) {
	redistest.TrustCertificates()
	servertest.Main(m)
}

// Nearly every test here uses these.
type service = servertest.Server

const patient = servertest.Patient

var (
	start    = servertest.Start
	on       = servertest.On
	user     = servertest.User
	parallel = crowd.Outcomes
)

// stoppedClock keeps a rejection from being forgotten by time alone.
func stoppedClock(cfg *core.Config) { cfg.Clock = clockwork.NewFakeClock() }

// fresh gives each test keys of its own.
func fresh(s redisstore.Store) limittest.NewStore {
	return func(*testing.T) store.Store {
		s.Prefix, s.Timeout = rand.Text(), patient
		return s
	}
}

// twoAnHour is a file with one policy p, after any further lines.
func twoAnHour(lines ...any) string {
	return fmt.Sprintln(lines...) + "policies: {p: {rate: 2/hour, key: identity}}"
}

var twoThenRejected = []core.Outcome{core.Allowed, core.Allowed, core.Rejected}
