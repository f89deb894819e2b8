package algorithm

// TokenBucket holds Capacity tokens and refills Limit of them per Interval,
// continuously. Time is the last refill, Count the whole tokens missing, and
// Extra the progress towards the next one, in parts of 1/Interval. Keeping what
// is missing lets a new plan keep what was used.
var TokenBucket = &Algorithm{
	Name:     "token-bucket",
	Step:     bucketStep,
	Adjust:   bucketAdjust,
	Lua:      lua("bucket.lua"),
	HasBurst: true,
}

func bucketStep(r *Rule, s State, now, cost int64) (out Outcome) {
	b := refill(r, readDebt(r, s.Record), now)
	out.Allowed = b.Count+cost <= r.Capacity
	out.Write = out.Allowed && cost > 0
	if out.Write {
		b.Count += cost
	}
	out.Stamp = b.Time
	out.endBucket(r, b, now, cost)
	return out
}

// bucketAdjust takes the time of one full refill as the charge's window: after
// it, the refill has already returned what a refund would.
func bucketAdjust(r *Rule, s State, now, stamp, delta int64) (out Outcome) {
	b := refill(r, readDebt(r, s.Record), now)
	refilled, _ := mulDiv(max(b.Time-stamp, 0), r.Limit, r.Interval)
	chargeIsOver := refilled >= r.Capacity

	out.Allowed = true
	out.Write = delta > 0 || !chargeIsOver
	out.Stamp = stamp
	if chargeIsOver {
		out.Stamp = b.Time
	}
	switch {
	case r.UsedUntil != 0 && delta > 0:
		b = addBackdated(r, b, stamp, delta)
	case out.Write:
		b.Count = addCount(b.Count, delta)
	}
	if b.Count == 0 {
		b.Extra = 0
	}
	out.endBucket(r, b, now, 0)
	return out
}

// addBackdated takes tokens that were used from another copy of the bucket, which is
// full again at r.UsedUntil. It takes no more than that copy still lacks, and goes into
// debt only as far as that copy is.
func addBackdated(r *Rule, b Record, stamp, used int64) Record {
	lastInstant := max(r.UsedUntil-1-max(b.Time, stamp), 0)
	whole, parts := mulDiv(lastInstant, r.Limit, r.Interval)
	lacking := whole + 1
	if b.Count == 0 { // a full bucket has no progress of its own
		b.Extra = max(r.Interval-parts-r.Limit, 0)
	}
	most := max(r.Capacity, lacking, b.Count)
	b.Count = min(addCount(b.Count, min(used, lacking)), most)
	return b
}

// noteDebt notes in a state how much of it is debt, for ExcessIsMarked. A record has no
// fourth number, so the note goes into Extra, which is otherwise below Interval:
//
//	below one Interval   unmarked, as the first release wrote it: any excess is debt
//	one to two Intervals no debt; Count is one too high, and Extra one Interval
//	two and above        the debt is Extra less two Intervals; the progress is in Time
func noteDebt(r *Rule, b Record) Record {
	switch debt := b.Count - r.Capacity; {
	case r.Excess != ExcessIsMarked:
		return b
	case debt <= 0:
		return Record{Time: b.Time, Count: b.Count + 1, Extra: b.Extra + r.Interval}
	default:
		return Record{Time: b.Time - b.Extra/r.Limit, Count: b.Count, Extra: 2*r.Interval + debt}
	}
}

// readDebt undoes noteDebt, and forgives what only a larger plan let the client use:
// a change of plan never blocks for longer than one full refill.
func readDebt(r *Rule, b Record) Record {
	var debt int64
	switch {
	case b.Extra >= 2*r.Interval:
		debt = b.Extra - 2*r.Interval
		b.Extra = 0
	case b.Extra >= r.Interval:
		b.Count = max(b.Count-1, 0)
		b.Extra -= r.Interval
	case r.Excess != ExcessIsPlan:
		return b
	}
	b.Count = min(b.Count, r.Capacity+debt)
	return b
}

// refill moves a bucket forward to now.
func refill(r *Rule, b Record, now int64) Record {
	if now <= b.Time {
		return b
	}
	tokens, parts := mulDiv(now-b.Time, r.Limit, r.Interval)
	parts += b.Extra
	if parts >= r.Interval {
		tokens++
		parts -= r.Interval
	}
	if tokens >= b.Count {
		return Record{Time: now}
	}
	return Record{Time: now, Count: b.Count - tokens, Extra: parts}
}

// endBucket completes an outcome from the bucket as the step leaves it.
func (out *Outcome) endBucket(r *Rule, b Record, now, cost int64) {
	free := r.Capacity - b.Count
	freeAt := func(n int64) int64 { // the missing parts ÷ Limit, rounded up
		wait, parts := mulDiv(n-free, r.Interval, r.Limit)
		if parts > b.Extra {
			return b.Time + wait + 1
		}
		return b.Time + wait - (b.Extra-parts)/r.Limit
	}
	out.State.Record = noteDebt(r, b)
	out.Expires = freeAt(r.Capacity)
	out.report(r, now, cost, free, freeAt)
}
