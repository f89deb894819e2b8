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
	b := refill(r, s.Record, now)
	if out.Allowed = b.Count+cost <= r.Capacity; out.Allowed && cost > 0 {
		b.Count += cost
		out.Write = true
	}
	out.Stamp = b.Time
	out.endBucket(r, b, now, cost)
	return out
}

// bucketAdjust takes the time of one full refill as the charge's window: after
// it, the refill has already returned what a refund would.
func bucketAdjust(r *Rule, s State, now, stamp, delta int64) (out Outcome) {
	b := refill(r, s.Record, now)
	refilled, _ := mulDiv(max(b.Time-stamp, 0), r.Limit, r.Interval)
	out.Allowed, out.Write, out.Stamp = true, true, stamp
	if refilled >= r.Capacity {
		out.Write, out.Stamp = delta > 0, b.Time
	}
	if out.Write {
		if b.Count = addCount(b.Count, delta); b.Count == 0 {
			b.Extra = 0
		}
	}
	out.endBucket(r, b, now, 0)
	return out
}

func refill(r *Rule, b Record, now int64) Record {
	if now <= b.Time {
		return b
	}
	tokens, parts := mulDiv(now-b.Time, r.Limit, r.Interval)
	if parts += b.Extra; parts >= r.Interval {
		tokens, parts = tokens+1, parts-r.Interval
	}
	if tokens >= b.Count {
		return Record{Time: now}
	}
	return Record{Time: now, Count: b.Count - tokens, Extra: parts}
}

func (out *Outcome) endBucket(r *Rule, b Record, now, cost int64) {
	free := r.Capacity - b.Count
	freeAt := func(n int64) int64 { // the missing parts ÷ Limit, rounded up
		wait, parts := mulDiv(n-free, r.Interval, r.Limit)
		if parts > b.Extra {
			return b.Time + wait + 1
		}
		return b.Time + wait - (b.Extra-parts)/r.Limit
	}
	out.State.Record, out.Expires = b, freeAt(r.Capacity)
	out.report(r, now, cost, free, freeAt)
}
