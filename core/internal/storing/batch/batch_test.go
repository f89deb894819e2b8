package batch_test

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/internal/storing/batch"
	"github.com/ratelimit/ratelimit/core/store"
)

const timeout = 250 * time.Millisecond

// server takes some time to connect, and then to answer.
func server(t *testing.T, connect, answer time.Duration) *batch.Batcher[int] {
	q := &batch.Batcher[int]{Timeout: timeout, MaxSize: 10, Send: func(b *batch.Batch[int]) bool {
		time.Sleep(connect)
		b.Writing()
		time.Sleep(answer)
		return true
	}}
	t.Cleanup(func() { q.Close(); time.Sleep(connect + answer + timeout) })
	return q
}

func ask(q *batch.Batcher[int]) (took time.Duration, err error) {
	began := time.Now()
	b, err := q.Add(1, func(n *int) { *n++ })
	if err == nil {
		err = b.Wait()
	}
	return time.Since(began), err
}

func TestConnectingDoesNotCountAgainstTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := ask(server(t, 2*timeout, timeout/2))
		require.NoError(t, err)
	})
}

func TestASilentServerCostsOneTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		took, err := ask(server(t, 0, time.Hour))
		require.ErrorContains(t, err, "did not answer within 250ms")
		assert.InDelta(t, timeout, took, float64(timeout/5))

		q := server(t, time.Hour, 0)
		took, err = ask(q)
		require.ErrorContains(t, err, "no connection was ready within 1s")
		assert.LessOrEqual(t, took, 4*timeout)
		for range 100 { // more than there can be workers
			took, err = ask(q)
			require.ErrorContains(t, err, "did not answer")
			assert.InDelta(t, timeout, took, float64(timeout/5))
		}
	})
}

func TestABatchThatWasGivenUpStillLands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		b, err := server(t, 0, 3*timeout).Add(1, func(*int) {})
		require.NoError(t, err)
		require.Error(t, b.Wait())
		assert.False(t, b.NeverWritten())
		require.NoError(t, b.AwaitLanding(t.Context()))
		assert.Equal(t, 3*timeout, time.Since(began))

		b, err = server(t, time.Hour, 0).Add(1, func(*int) {})
		require.NoError(t, err)
		require.Error(t, b.Wait())
		assert.True(t, b.NeverWritten())
	})
}

func TestAQueueIsNoOutageAndEndsAfterFourTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := server(t, 0, timeout*4/5)
		answered, refusedAtOnce := 0, 0
		var batches []*batch.Batch[int]
		began := time.Now()
		for range 60_000 {
			if b, err := q.Add(1, func(*int) {}); err == nil {
				batches = append(batches, b)
			} else if assert.ErrorIs(t, err, store.ErrBusy) {
				refusedAtOnce++
			}
		}
		for _, b := range batches {
			if err := b.Wait(); err == nil {
				answered++
			} else {
				require.ErrorIs(t, err, store.ErrBusy)
			}
		}
		assert.LessOrEqual(t, time.Since(began), 4*timeout)
		assert.Greater(t, answered, 100)
		assert.InDelta(t, 10_000-10, refusedAtOnce, 10, "all but the queue, and two batches in flight")
	})
}

func TestARequestToAFarServerWaitsOnlyForItsOwnTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const trip = 4 * time.Millisecond
		q := server(t, 0, trip)
		_, _ = ask(q)
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() {
				took, _ := ask(q)
				assert.Equal(t, trip, took)
			})
			time.Sleep(trip / 10)
		}
		wg.Wait()
	})
}

func TestAStarvedBatchGetsAllOfARequestsTime(t *testing.T) {
	noConnection := fmt.Errorf("%w: no connection is free", store.ErrBusy)
	starved := func(t *testing.T, waits time.Duration) (time.Duration, error) {
		q := server(t, 0, waits)
		q.Starved = func() error { return noConnection }
		return ask(q)
	}
	synctest.Test(t, func(t *testing.T) {
		_, err := starved(t, 3*timeout)
		require.NoError(t, err)

		took, err := starved(t, time.Hour)
		require.ErrorIs(t, err, noConnection)
		assert.InDelta(t, 4*timeout, took, float64(timeout/5))
	})
}

func TestMaxFlightsHoldsForANearServerToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const trip = 100 * time.Microsecond
		q := server(t, 0, trip)
		q.MaxFlights = 1
		_, err := q.Add(10, func(*int) {})
		require.NoError(t, err)
		took, err := ask(q)
		require.NoError(t, err)
		assert.Equal(t, 2*trip, took)
	})
}

func TestACostlyBatchWaitsWhileALargerOneIsInFlight(t *testing.T) {
	const trip = 4 * time.Millisecond
	// waitBeside has a request of some size follow one of size 3, which takes some time.
	waitBeside := func(t *testing.T, flightTakes time.Duration, size int) time.Duration {
		q := &batch.Batcher[time.Duration]{Timeout: timeout, MaxSize: 10, Costly: true, Send: func(b *batch.Batch[time.Duration]) bool {
			b.Writing()
			time.Sleep(max(b.Load, trip))
			return true
		}}
		t.Cleanup(func() { q.Close(); time.Sleep(flightTakes + timeout) })
		_, err := q.Add(3, func(load *time.Duration) { *load = flightTakes })
		require.NoError(t, err)
		synctest.Wait()

		began := time.Now()
		b, err := q.Add(size, func(*time.Duration) {})
		require.NoError(t, err)
		require.NoError(t, b.Wait())
		return time.Since(began)
	}
	synctest.Test(t, func(t *testing.T) {
		assert.Equal(t, 2*trip, waitBeside(t, trip, 2))
		assert.Equal(t, trip, waitBeside(t, trip, 3), "one as large leaves at once")
		assert.Equal(t, timeout/10+trip, waitBeside(t, time.Hour, 1), "the watchdog sends it past one that is stuck")
	})
}
