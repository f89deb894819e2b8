package redisstore

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/store"
)

func TestAChargeWhoseRefundHasFailed(t *testing.T) {
	late := func(err error) error {
		return &store.Late{Cause: io.EOF, Await: func(context.Context) (int64, error) { return 0, err }}
	}
	for name, c := range map[string]struct{ refund, want error }{
		"stands if that has not run":      {refund: store.ErrBusy},
		"stands if that turns out not to": {refund: late(store.ErrNotRun)},
		"is gone if that has run late":    {refund: late(nil), want: store.ErrNotRun},
		"is unknown if its reply is lost": {refund: late(io.EOF), want: io.EOF},
	} {
		charge, ok := errors.AsType[*store.Late](stillCharged(7, c.refund))
		require.True(t, ok)
		stamp, err := charge.Await(t.Context())
		require.ErrorIs(t, err, c.want, name)
		assert.Equal(t, c.want == nil, stamp == 7, name)
	}
}
