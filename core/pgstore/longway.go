package pgstore

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/storing/records"
)

// This file applies any request. It reads the counters without a lock, which answers all that
// change nothing. For the others it computes the new states, and in a second round trip saves
// them where nobody has written in between.

// loadSQL returns the time, with each row that exists.
const loadSQL = `
SELECT clock, encode(key, 'hex'), version, encode(state, 'hex')
FROM (SELECT ` + clockSQL + ` AS clock) AS once
LEFT JOIN (SELECT key, state, xmin AS version FROM ratelimit_counters WHERE key = ANY($1::bytea[])) AS found ON true`

// saveSQL starts a statement that returns the groups (see groupsOf) that have lost a race: a counter
// of theirs has another version by now, or it is somebody else's turn. It saves the changes of all the others.
const saveSQL = `
WITH seen AS (
    SELECT unnest($1::bytea[]) AS key, unnest($2::int[]) AS grp, unnest($3::bigint[]) AS version, unnest($4::int[]) AS turn,
           unnest($5::bytea[]) AS state, unnest($6::bigint[]) AS expiry
), lost AS (
    SELECT grp FROM seen
    WHERE version <> coalesce((SELECT xmin::text::bigint FROM ratelimit_counters WHERE key = seen.key), 0)
       OR NOT pg_try_advisory_xact_lock_shared($7::int, turn)
), saved AS (
    INSERT INTO ratelimit_counters (key, state, expires)
    SELECT key, state, to_timestamp(expiry) FROM seen WHERE expiry > 0 AND grp NOT IN (TABLE lost)
    ON CONFLICT (key) DO UPDATE SET state = excluded.state, expires = excluded.expires
)`

const (
	saveOnlySQL = saveSQL + ` TABLE lost`
	// saveAndDeleteSQL stands apart, as it takes longer and needs one more right.
	saveAndDeleteSQL = saveSQL + `, deleted AS (
    DELETE FROM ratelimit_counters WHERE key = ANY(ARRAY(SELECT key FROM seen WHERE expiry < 0 AND grp NOT IN (TABLE lost)))
) TABLE lost`
)

// What an expiry can be, besides a time in seconds.
const (
	leaveAsItIs = 0
	deleteIt    = -1
)

// expiryStep rounds a row's expiry up, so that few updates have to change its index. shortcutSQL has it too.
const expiryStep = 10

// goLongWay settles the requests that change nothing, and those that lose no race.
func (c *counters) goLongWay(ctx context.Context, s *session, requests []*request) error {
	tuples, err := s.send(ctx, s.begin(query(toRead), loading(requests))...)
	if err != nil {
		return err
	}
	return c.computeAndSave(requests, c.viewOf(tuples), func(lock, save statement) ([]tuple, error) {
		return s.commit(ctx, s.begin(query(toWrite), lock, save)...)
	})
}

func loading(requests []*request) statement {
	var keys array
	for _, req := range requests {
		for i := range req.keys {
			keys.addBytes(req.keys[i][:])
		}
	}
	return query(loadSQL, keys.literal())
}

func (c *counters) viewOf(loaded []tuple) *view {
	v := &view{rows: make(map[key]*row, len(loaded))}
	for _, t := range loaded {
		v.serverTime = numberIn(t[0])
		if k := bytesIn(t[1]); len(k) > 0 {
			v.rows[key(k)] = &row{version: numberIn(t[2]), stored: bytesIn(t[3])}
		}
	}
	v.now = v.serverTime
	if c.env.ClockSet {
		v.now = c.env.Now()
	}
	return v
}

// computeAndSave makes the second round trip, if any request needs it.
func (c *counters) computeAndSave(requests []*request, v *view, commit func(lock, save statement) ([]tuple, error)) error {
	// Those that change nothing come first, so that no failure of the others can touch them.
	for _, req := range requests {
		req.settled = !req.compute(v)
	}
	writers := pending(requests)
	if len(writers) == 0 {
		return nil
	}
	for _, req := range writers {
		req.apply(v)
	}
	groups := groupsOf(writers)
	tuples, err := commit(c.lock(stripesOf(writers)...), c.saving(writers, groups, v))
	if err != nil {
		return err
	}
	lost := make([]bool, len(writers))
	for _, t := range tuples {
		lost[numberIn(t[0])] = true
	}
	for i, req := range writers {
		req.settled = !lost[groups[i]]
	}
	return nil
}

// groupsOf gives each request the index of one in its group. Those that share a counter are in
// one group, as the later has seen the earlier's charge. They are saved together, or not at all.
func groupsOf(requests []*request) []int {
	groups := make([]int, len(requests))
	leaderOf := func(i int) int {
		for groups[i] != i {
			groups[i] = groups[groups[i]]
			i = groups[i]
		}
		return i
	}
	users := make(map[key]int, len(requests))
	for i, req := range requests {
		groups[i] = i
		for _, k := range req.keys {
			if earlier, shared := users[k]; shared {
				groups[leaderOf(i)] = leaderOf(earlier)
			}
			users[k] = i
		}
	}
	for i := range groups {
		groups[i] = leaderOf(i)
	}
	return groups
}

// saving lists each counter that the requests have read, once.
func (c *counters) saving(requests []*request, groupOf []int, v *view) statement {
	var keys, groups, versions, turns, states, expiries array
	sql := saveOnlySQL
	listed := make(map[key]bool, len(requests))
	for i, req := range requests {
		for _, k := range req.keys {
			if listed[k] {
				continue
			}
			listed[k] = true
			r := v.row(k)
			var state []byte
			expiry := int64(leaveAsItIs)
			switch {
			case r.changed && r.lasts > 0:
				state = records.Append(nil, r.state)
				expiry = expiryOf(v.serverTime + r.lasts + c.grace())
			case r.changed && r.version != 0:
				expiry = deleteIt
				sql = saveAndDeleteSQL
			}
			keys.addBytes(k[:])
			groups.addNumber(int64(groupOf[i]))
			versions.addNumber(r.version)
			turns.addNumber(int64(k.turn()))
			states.addBytes(state)
			expiries.addNumber(expiry)
		}
	}
	return query(sql, keys.literal(), groups.literal(), versions.literal(), turns.literal(), states.literal(), expiries.literal(), number(c.lockClass))
}

// expiryOf turns microseconds into seconds, rounded up to a step.
func expiryOf(micros int64) int64 { return (time.UnixMicro(micros).Unix()/expiryStep + 1) * expiryStep }

// grace is the microseconds that a row outlasts its state, since Config.Clock may be slower than the database's.
func (c *counters) grace() int64 {
	if c.env.ClockSet {
		return time.Minute.Microseconds()
	}
	return 0
}
