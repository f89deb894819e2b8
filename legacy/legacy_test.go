package legacy_test

import (
	"errors"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/legacy"
)

type fixedAnswer struct{ response *legacy.Response }

func (a fixedAnswer) Check(*http.Request) *legacy.Response { return a.response }

func TestAdaptKeepsTheOldMeanings(t *testing.T) {
	own := http.NewServeMux()
	for answer, want := range map[*legacy.Response]core.Verdict{
		nil:                                 {},
		{Limit: 5, Remaining: 1}:            {Limit: 5, Remaining: 1, XRateLimit: true},
		{Limit: 5, Remaining: -1}:           {Rejected: true, Limit: 5, Remaining: -1, XRateLimit: true},
		{Limit: 5, RetryAfter: time.Minute}: {Rejected: true, Limit: 5, RetryAfter: time.Minute, XRateLimit: true},
		{ErrorResponse: own}:                {Rejected: true, Response: own, XRateLimit: true},
	} {
		got, err := legacy.Adapt(fixedAnswer{answer}).Decide(core.Request{})
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

type oncePerID map[string]bool

func (seen oncePerID) Allow(id string) (bool, error) {
	first := !seen[id]
	seen[id] = true
	return first, errors.New("an error that Echo ignores too")
}

func TestFromEchoStore(t *testing.T) {
	seen := oncePerID{}
	limiter := legacy.FromEchoStore(seen, func(r core.Request) string { return r.Identity.ID })
	for _, step := range []struct {
		ip, user string
		rejected bool
	}{{"192.0.2.1", "", false}, {"192.0.2.1", "", true}, {"192.0.2.1", "ann", false}, {"2001:db8::1", "", false}, {"2001:db8::2", "", true}} {
		verdict, err := limiter.Decide(core.Request{IP: netip.MustParseAddr(step.ip), Identity: core.Identity{ID: step.user}})
		require.NoError(t, err)
		assert.Equal(t, step.rejected, verdict.Rejected, step)
	}
	assert.Equal(t, oncePerID{"192.0.2.1": true, "ann": true, "2001:db8::/64": true}, seen)
}
