package batch_test

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/internal/counting/batch"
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

func TestASmallBatchWaitsForTheOneInFlight(t *testing.T) {
	const trip = 200 * time.Microsecond
	join := func(t *testing.T, q *batch.Batcher[time.Duration], takes time.Duration) {
		b, err := q.Add(1, func(load *time.Duration) { *load = takes })
		require.NoError(t, err)
		go b.Wait() //nolint:errcheck // some are meant to be given up
		synctest.Wait()
	}
	// besideAFlight returns a batcher that has just sent one request to a near server.
	besideAFlight := func(t *testing.T, flightTakes time.Duration) *batch.Batcher[time.Duration] {
		q := &batch.Batcher[time.Duration]{Timeout: timeout, MaxSize: 10, SmallBelow: 3, Send: func(b *batch.Batch[time.Duration]) bool {
			b.Writing()
			time.Sleep(max(b.Load, trip))
			return true
		}}
		t.Cleanup(func() { q.Close(); time.Sleep(flightTakes + timeout) })
		join(t, q, flightTakes)
		return q
	}
	waitOf := func(t *testing.T, q *batch.Batcher[time.Duration], size int) time.Duration {
		began := time.Now()
		b, err := q.Add(size, func(*time.Duration) {})
		require.NoError(t, err)
		require.NoError(t, b.Wait())
		return time.Since(began)
	}

	synctest.Test(t, func(t *testing.T) {
		assert.Equal(t, 2*trip, waitOf(t, besideAFlight(t, trip), 2))
		assert.Equal(t, trip, waitOf(t, besideAFlight(t, trip), 3), "a large one leaves at once")
		assert.Equal(t, timeout/10+trip, waitOf(t, besideAFlight(t, time.Hour), 1), "the watchdog sends it past one that is stuck")

		q := besideAFlight(t, time.Hour)
		join(t, q, 0)
		time.Sleep(2 * time.Millisecond)
		assert.Equal(t, trip, waitOf(t, q, 1), "and so does a later request")
	})
}

// afterALanding returns a batcher, and its first batch, which has landed but whose caller has not run.
func afterALanding(t *testing.T) (*batch.Batcher[int], *batch.Batch[int]) {
	q := &batch.Batcher[int]{Timeout: time.Minute, MaxSize: 10, SmallBelow: 10, Send: func(*batch.Batch[int]) bool { return true }}
	t.Cleanup(q.Close)
	first, err := q.Add(1, func(*int) {})
	require.NoError(t, err)
	require.NoError(t, first.AwaitLanding(t.Context()))
	return q, first
}

func TestASmallBatchWaitsForTheCallersOfTheLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // its clock stands still, so the gathering has no end in time
		q, first := afterALanding(t)
		second, err := q.Add(1, func(n *int) { *n++ })
		require.NoError(t, err)
		for range 10_000 {
			runtime.Gosched()
		}
		_, err = q.Add(1, func(n *int) { *n++ })
		require.NoError(t, err)

		require.NoError(t, first.Wait())
		require.NoError(t, second.Wait())
		assert.Equal(t, 2, second.Load)
	})
}

func TestACallerThatNeverRunsHoldsUpNoBatch(t *testing.T) {
	q, _ := afterALanding(t)
	_, err := ask(q)
	require.NoError(t, err)
}
