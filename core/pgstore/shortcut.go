package pgstore

import (
	"context"
	"slices"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

// This file takes from fixed windows in one round trip. The statement charges the requests that
// certainly fit, and returns the records as they were. The answers are computed from those, in Go.

// shortcutSQL returns a row for each op, which says whether it refuses its request: the op may not
// fit, its record or its time is no plain case, or it is somebody else's turn. It charges all
// other requests.
//
// Its arguments are the ops' keys, their terms (see shortcutArgs.add), the class of the locks,
// Config.Clock's time or NULL, and the grace. OFFSET 0 keeps the planner from copying a
// subquery's expressions to each place that uses them. The expiry is rounded as in expiryOf.
const shortcutSQL = `
WITH op AS (
    SELECT nth, key, state, clock, now, request, used,
           CASE WHEN used > 0 THEN stored_end ELSE least(now - now % step + length, period_end) END AS window_end,
           CASE WHEN used > skip_above THEN 0 ELSE cost END AS cost,
           used > charge_up_to AND used <= skip_above
           OR now < period_start OR now >= period_end OR stored_end > period_end
           OR stored_count NOT BETWEEN 0 AND 100000000000000 OR (substr(state, 17) <> int8send(0::bigint)) IS TRUE
           OR NOT pg_try_advisory_xact_lock_shared($3::int, turn::int) AS refuses
    FROM (
        SELECT nth::int, key, state, clock, coalesce($4::bigint, clock) AS now,
               coalesce(('x' || encode(substr(state, 1, 8), 'hex'))::bit(64)::bigint, 0) AS stored_end,
               coalesce(('x' || encode(substr(state, 9, 8), 'hex'))::bit(64)::bigint, 0) AS stored_count
        FROM (
            SELECT nth, key, (SELECT state FROM ratelimit_counters WHERE key = asked.key), (SELECT ` + clockSQL + `) AS clock
            FROM unnest($1::bytea[]) WITH ORDINALITY AS asked (key, nth) OFFSET 0
        ) AS loaded OFFSET 0
    ) AS parsed, LATERAL (
        SELECT CASE WHEN now < stored_end THEN stored_count ELSE 0 END AS used,
               t[nth][1] AS request, t[nth][2] AS cost, t[nth][3] AS turn, t[nth][4] AS charge_up_to, t[nth][5] AS skip_above,
               t[nth][6] AS step, t[nth][7] AS length, t[nth][8] AS period_start, t[nth][9] AS period_end
        FROM (SELECT $2::bigint[] AS t) AS terms
    ) AS named
), charged AS (
    INSERT INTO ratelimit_counters (key, state, expires)
    SELECT key, int8send(window_end) || int8send(used + sum(cost)::bigint) || int8send(0::bigint),
           to_timestamp(((clock + window_end - now + $5::bigint) / 10000000 + 1) * 10)
    FROM op WHERE cost > 0 AND request <> ALL(ARRAY(SELECT request FROM op WHERE refuses))
    GROUP BY key, window_end, used, clock, now
    ON CONFLICT (key) DO UPDATE SET state = excluded.state, expires = excluded.expires
)
SELECT nth, now, refuses::int, encode(state, 'hex') FROM op`

const (
	// lastTime and mostUsed bound a record that the statement takes for a plain one. Both are
	// within what an algorithm may store. shortcutSQL has mostUsed too.
	lastTime = 1<<53 - 1
	mostUsed = 100_000_000_000_000
)

// hasShortcut reports whether a request is a Take from fixed windows alone.
func (req *request) hasShortcut() bool {
	isOther := func(op store.Op) bool { return op.Rule.Algorithm != algorithm.FixedWindow }
	return req.verb == store.Take && !slices.ContainsFunc(req.ops, isOther)
}

// window says where a new one ends, for any time in a period: at the time rounded down to a
// step, plus a length, but not after the period.
type window struct {
	step, length           int64
	periodStart, periodEnd int64
}

// windowOf picks a calendar's period by the engine's clock. The statement checks that with its own.
func windowOf(r *algorithm.Rule, now int64) window {
	ends := r.Ends
	if ends[0] == 0 && r.Align == algorithm.AlignMonth {
		ends = algorithm.MonthEnds(now)
	}
	switch {
	case ends[0] != 0 && now < ends[1]:
		return window{step: 1, length: lastTime, periodStart: ends[0], periodEnd: ends[1]}
	case ends[0] != 0:
		return window{step: 1, length: lastTime, periodStart: ends[1], periodEnd: ends[2]}
	case r.Align == algorithm.AlignClock:
		return window{step: r.Interval, length: r.Interval, periodEnd: lastTime}
	default:
		return window{step: 1, length: r.Interval, periodEnd: lastTime}
	}
}

// shortcutArgs lists the ops of a batch for the statement.
type shortcutArgs struct {
	keys  array
	terms matrix
	// sent has each op's request and key, in the statement's order.
	sent []sentOp
	// demands has what the requests so far ask of each counter.
	demands map[key]demand
}

type sentOp struct {
	request int
	key     key
}

type demand struct {
	cost   int64
	window window
}

// newShortcutArgs has room for requests of one op each, which most are.
func newShortcutArgs(requests int) *shortcutArgs {
	const keySize, termsSize = 52, 96
	return &shortcutArgs{
		keys:    make(array, 0, requests*keySize),
		terms:   matrix{make(array, 0, requests*termsSize)},
		sent:    make([]sentOp, 0, requests),
		demands: make(map[key]demand, requests),
	}
}

// add lists a request. An op is charged if it fits even after all earlier ones, whatever becomes
// of those. A shadow's is skipped if it does not even fit alone. Between the two it is refused.
func (a *shortcutArgs) add(nth int, req *request, now int64) {
	for i := range req.ops {
		op, k := &req.ops[i], req.keys[i]
		w := windowOf(op.Rule, now)
		d, seen := a.demands[k]
		if !seen {
			d.window = w
		}
		d.cost += op.Cost
		a.demands[k] = d

		limit := op.Rule.Limit
		if op.Rule.Soft {
			limit = mostUsed
		}
		skipAbove := int64(mostUsed)
		if op.Shadow && !op.Rule.Soft {
			skipAbove = limit - op.Cost
		}
		if w != d.window { // a counter gets one new end, so this op is refused
			w.periodEnd = 0
		}
		a.keys.addBytes(k[:])
		chargeUpTo := limit - d.cost
		// The statement names these, in this order.
		a.terms.addRow(int64(nth), op.Cost, int64(k.turn()), chargeUpTo, skipAbove, w.step, w.length, w.periodStart, w.periodEnd)
		a.sent = append(a.sent, sentOp{nth, k})
	}
}

func (c *counters) charging(args *shortcutArgs, now int64) statement {
	clock := null
	if c.env.ClockSet {
		clock = number(now)
	}
	return query(shortcutSQL, args.keys.literal(), args.terms.literal(), number(c.lockClass), clock, number(c.grace()))
}

// takeShortcut settles the requests that fit, and those whose rejection changes nothing.
func (c *counters) takeShortcut(ctx context.Context, s *session, requests []*request) error {
	return c.takeShortcutAfter(ctx, s, requests)
}

// takeShortcutAfter runs some statements before it locks the counters.
func (c *counters) takeShortcutAfter(ctx context.Context, s *session, requests []*request, first ...statement) error {
	now := c.env.Now()
	args := newShortcutArgs(len(requests))
	for nth, req := range requests {
		args.add(nth, req, now)
	}
	statements := slices.Concat(s.begin(query(toWrite)), first, []statement{c.lock(stripesOf(requests)...), c.charging(args, now)})
	tuples, err := s.commit(ctx, statements...)
	if err != nil {
		return err
	}

	v := &view{rows: make(map[key]*row, len(args.demands))}
	refused := make([]bool, len(requests))
	for _, t := range tuples {
		op := args.sent[numberIn(t[0])-1]
		v.now = numberIn(t[1])
		refused[op.request] = refused[op.request] || numberIn(t[2]) != 0
		v.row(op.key).stored = bytesIn(t[3])
	}
	for nth, req := range requests {
		if !refused[nth] {
			req.apply(v)
			req.settled = true
		}
	}
	for nth, req := range requests {
		if refused[nth] {
			req.settled = !req.compute(v)
		}
	}
	return nil
}
