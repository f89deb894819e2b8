package journal

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func stopped() *Journal { return New(func() int64 { return 1e15 }) }

func TestAFloodOfClientsHidesNoHeavyOne(t *testing.T) {
	j := stopped()
	for i := range 100_000 {
		e := &Event{Identity: fmt.Sprint(i), Hash: uint64(i)}
		if i%100 == 0 {
			e = &Event{Identity: "heavy"}
		}
		if !j.Rejected(e) {
			j.Keep(e, &Rejection{Client: Client{Identity: e.Identity}})
		}
	}
	assert.LessOrEqual(t, len(j.clients.tallies), 2*maxRanked)
	worst := j.Summary().Clients[0]
	assert.Equal(t, []any{"heavy", int64(1000), int64(999)}, []any{worst.Identity, worst.Rejected, worst.Repeats})
}

func TestARepeatedRejectionHasItsLatestRate(t *testing.T) {
	j := stopped()
	first := &Event{Identity: "ann", Rate: "1/hour"}
	assert.False(t, j.Rejected(first))
	j.Keep(first, &Rejection{})
	assert.True(t, j.Rejected(&Event{Identity: "ann", Rate: "2/hour"}))
	assert.Equal(t, "2/hour", j.Summary().Clients[0].Rate)
}

func TestFewRequestsOfAFloodAreWeighed(t *testing.T) {
	j, weighed := stopped(), 0
	heavy := netip.MustParsePrefix("192.0.2.1/32")
	for i := range 2_000_000 {
		if weight := j.Admitted(Request, 0, uint64(i/10)); weight > 0 {
			weighed++
			source := Source{Identity: fmt.Sprint(i)}
			if i%10 == 0 {
				source = Source{Address: heavy, Network: heavy}
			}
			j.Weigh(source, weight)
		}
	}
	assert.Less(t, weighed, 20_000)
	assert.LessOrEqual(t, len(j.identities.tallies), 2*maxRanked)
	assert.InEpsilon(t, 200_000, j.Summary().Addresses[0].Admitted, 0.3)
}

func TestAClientIsBounded(t *testing.T) {
	huge := strings.Repeat("x", 1<<20)
	c := Client{Identity: huge, Plan: huge, Attrs: map[string]string{"bio": huge, "org": "acme"}}.Bounded()
	assert.Equal(t, Client{Identity: huge[:maxText], Plan: huge[:maxText], Attrs: map[string]string{"org": "acme"}}, c)
}
