package algorithm

import "math/bits"

const (
	// horizon caps quotients at about 95 years of microseconds, so that a time
	// plus a wait stays below 2^53. Only an absurd debt reaches it.
	horizon = 3_000_000_000_000_000
	// maxCount caps debt at a thousand times the largest limit.
	maxCount = 1_000_000_000_000_000
)

// mulDiv returns the quotient and remainder of a×b÷c, for a, b ≥ 0 and c > 0.
// The product may exceed 64 bits. A quotient from horizon up is (horizon, 0).
func mulDiv(a, b, c int64) (quotient, remainder int64) {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	if hi >= uint64(c) {
		return horizon, 0
	}
	q, r := bits.Div64(hi, lo, uint64(c))
	if q >= horizon {
		return horizon, 0
	}
	return int64(q), int64(r)
}

// addCount changes a count by delta, within 0 and maxCount.
func addCount(count, delta int64) int64 {
	return min(max(count+delta, 0), maxCount)
}
