package redisstore

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

func queue(l *lane, ops int) (ticket, error) {
	stage := make([]store.Op, ops)
	for i := range stage {
		stage[i].Rule = &algorithm.Rule{}
	}
	return l.submit(store.Take, make([]string, ops), stage)
}

func TestAFullQueueIsBusy(t *testing.T) {
	sending := make(chan struct{})
	l := &lane{timeout: time.Hour, send: func(ctx context.Context, _ []*call) { close(sending); <-ctx.Done() }}
	defer l.close()
	for i := range maxWaiting + 1 {
		_, err := queue(l, 1)
		require.NoError(t, err, i)
		<-sending
	}
	_, err := queue(l, 1)
	assert.ErrorIs(t, err, store.ErrBusy)
}

func TestWaitingInTheQueueIsNoTimeout(t *testing.T) {
	l := &lane{timeout: 200 * time.Millisecond, send: func(context.Context, []*call) { time.Sleep(20 * time.Millisecond) }}
	defer l.close()
	var last ticket
	for range 25 {
		var err error
		last, err = queue(l, store.MaxOps)
		require.NoError(t, err)
	}
	<-last.batch.done
	assert.NoError(t, last.batch.err)
}
