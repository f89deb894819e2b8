package budget

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const mebibyte = 1 << 20

// fill reserves a MiB at a time, until the client gets no more.
func fill(b *Budget, client string) (all []*Reservation) {
	for r := b.Reserve(client, mebibyte); r != nil; r = b.Reserve(client, mebibyte) {
		all = append(all, r)
	}
	return all
}

func TestTheBounds(t *testing.T) {
	var b Budget
	var all []*Reservation
	for client, want := range []int{16, 16, 16, 16, 0} {
		got := fill(&b, fmt.Sprint(client))
		assert.Len(t, got, want)
		all = append(all, got...)
	}
	assert.Nil(t, b.Reserve("late", Small+1))
	assert.NotNil(t, b.Reserve("0", Small))

	for _, r := range all {
		r.Release()
		r.Release()
	}
	assert.Zero(t, b.total)
	assert.Empty(t, b.byClient)
}

func TestAReservationGrowsWithinItsClientsShare(t *testing.T) {
	var b Budget
	r := b.Reserve("ann", Small)
	assert.True(t, r.GrowTo(PerClient-2*mebibyte))
	assert.True(t, r.GrowTo(mebibyte), "and keeps what it has")
	assert.False(t, r.GrowTo(PerClient+1))
	assert.Len(t, fill(&b, "ann"), 2)
}

func TestShrinkingAddsNothing(t *testing.T) {
	var b Budget
	r := b.Reserve("ann", PerClient)
	require.NotNil(t, r)
	r.ShrinkTo(PerClient - 2*mebibyte)
	r.ShrinkTo(PerClient)
	assert.Len(t, fill(&b, "ann"), 2)
}
