package servertest

import (
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

// Pair is a server whose link to Redis can fail, and one whose link is sound.
type Pair struct {
	CutOff, Other Server
	Link          *redistest.Proxy
}

// StartPair runs both on one policy file, with the default timeout.
func StartPair(t *testing.T, redis *redistest.Server, file string, edits ...func(*core.Config)) Pair {
	link := redistest.StartProxy(t, redis.Addr, 2*time.Millisecond)
	return Pair{
		CutOff: Start(t, redisstore.Store{URL: "redis://" + link.Addr}, file, edits...),
		Other:  Start(t, ByDefault(redis), file, edits...),
		Link:   link,
	}
}

// InAnOutage cuts the link while a function runs, and then waits for the backlog.
func (p Pair) InAnOutage(during func()) {
	p.Link.Refuse(true)
	during()
	p.Link.Refuse(false)
	p.CutOff.AwaitDelivery()
}
