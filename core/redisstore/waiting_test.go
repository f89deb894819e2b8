package redisstore_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

func TestAWaiterSeesWhatAnotherServerDoes(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(service) error{
		"a reset": func(s service) error { return s.Reset(context.Background(), user("ann"), "p") },
		"an override": func(s service) error {
			_, err := s.Override(context.Background(), core.Override{Policy: "p", Identity: "ann", Rate: "900/hour", For: time.Hour})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			far := redisstore.Store{URL: "redis://" + redistest.StartProxy(t, redistest.Start(t).Addr, 4*time.Millisecond).Addr, Timeout: patient}
			s, other := start(t, far, twoAnHour("onStoreFailure: deny")), start(t, far, twoAnHour("onStoreFailure: deny"))
			s.Outcomes(2, "ann")
			ended := make(chan core.Outcome, 2)
			for range cap(ended) {
				go func() {
					d, _ := s.Wait(t.Context(), user("ann"), "p")
					ended <- d.Outcome
				}()
			}
			redistest.Await(t, "both to wait", func() bool { return opaque.Engine(s.Engine).Queue.Len() == 2 })

			require.NoError(t, change(other))
			for range cap(ended) {
				select {
				case outcome := <-ended:
					assert.Equal(t, core.Allowed, outcome)
				case <-time.After(8 * time.Second):
					require.FailNow(t, "it still waits")
				}
			}
		})
	}
}
