package pgstore

import (
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"math"
	"slices"

	"github.com/ratelimit/ratelimit/core/store"
)

// This file is for the requests that one try has not settled, mostly as another server has written
// first. If they only tried again, the nearest server would always win. So they queue for their
// counters' turns, which are advisory locks, and others leave a counter alone while its turn is held
// or waited for. A turn only makes things fair: it is the stripes and the versions that keep them exact.

// timeoutsPerTurn is how long a transaction waits for its turns. It then loses its place in their queues.
const timeoutsPerTurn = 2

// letGoSQL ends the session, and so its turns, if the client is silent for $1 milliseconds or
// takes no more of a reply. PostgreSQL has these settings from 9.6 and from 12.
const letGoSQL = `
SELECT CASE WHEN current_setting('server_version_num')::int >= 90600 THEN set_config('idle_in_transaction_session_timeout', $1::text, true) END,
       CASE WHEN current_setting('server_version_num')::int >= 120000 THEN set_config('tcp_user_timeout', $1::text, true) END`

// turn is the number of a counter's own lock.
func (k *key) turn() int32 {
	hash := binary.BigEndian.Uint32(k[4:]) ^ binary.BigEndian.Uint32(k[16:]) ^ binary.BigEndian.Uint32(k[20:])
	return stripes + int32(hash%(math.MaxInt32-stripes))
}

// takeShortcutInTurn shares its turns with other shortcuts, as it holds them only within the database.
func (c *counters) takeShortcutInTurn(ctx context.Context, s *session, requests []*request) error {
	turns := c.waitFor(lockSharedSQL, turnsOf(requests), timeoutsPerTurn*c.timeout)
	return c.takeShortcutAfter(ctx, s, requests, turns)
}

// goLongWayInTurn holds its turns from before it reads until it has saved.
func (c *counters) goLongWayInTurn(ctx context.Context, s *session, requests []*request) error {
	return c.goLongWayHolding(ctx, s, requests)
}

// goLongWayWithStripes holds those too. Nothing else wins against a server of the release before
// turns, which holds its stripes across a round trip itself.
func (c *counters) goLongWayWithStripes(ctx context.Context, s *session, requests []*request) error {
	return c.goLongWayHolding(ctx, s, requests, c.waitFor(lockSQL, inOrder(stripesOf(requests)), timeoutsPerTurn*c.timeout))
}

// goLongWayHolding takes the turns, and then any further locks.
func (c *counters) goLongWayHolding(ctx context.Context, s *session, requests []*request, further ...statement) error {
	letGo := query(letGoSQL, milliseconds(c.timeout/2))
	turns := turnsOf(requests)
	alone := c.waitFor(lockSQL, turns, timeoutsPerTurn*c.timeout)
	// saveSQL tries for a shared lock, which before PostgreSQL 17 even the holder is refused while others wait.
	shared := c.waitFor(lockSharedSQL, turns, timeoutsPerTurn*c.timeout)
	statements := append(s.begin(query(beginSQL), letGo, query(toWrite), alone, shared), further...)
	tuples, err := s.send(ctx, append(statements, loading(requests))...)
	if err != nil {
		return err
	}
	return c.computeAndSave(requests, c.viewOf(tuples), func(lock, save statement) ([]tuple, error) {
		return s.commit(ctx, lock, save, query(commitSQL))
	})
}

// turnsOf puts first the counters that most clients share. Theirs is the long wait, during which
// no single client's turn should be held.
func turnsOf(requests []*request) []int32 {
	breadths := map[int32]store.Breadth{}
	for _, req := range requests {
		for i := range req.ops {
			turn := req.keys[i].turn()
			breadths[turn] = max(breadths[turn], breadthOf(&req.ops[i]))
		}
	}
	return slices.SortedFunc(maps.Keys(breadths), func(a, b int32) int {
		return cmp.Or(cmp.Compare(breadths[b], breadths[a]), cmp.Compare(a, b))
	})
}

func breadthOf(op *store.Op) store.Breadth {
	if op.Policy == nil {
		return store.OneClient
	}
	return op.Policy.Breadth
}
