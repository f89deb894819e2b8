// Package records writes a counter's state as the file and PostgreSQL stores keep it: its
// record, and then its log's records, if any. A record is three numbers, and a number is 64
// bits, big-endian. This is the stored format.
package records

import (
	"encoding/binary"
	"slices"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

const recordSize = 3 * 8

// Append adds a state to value.
func Append(value []byte, s algorithm.State) []byte {
	value = slices.Grow(value, (1+len(s.Log))*recordSize)
	value = appendRecord(value, s.Record)
	for _, r := range s.Log {
		value = appendRecord(value, r)
	}
	return value
}

func appendRecord(value []byte, r algorithm.Record) []byte {
	for _, n := range [...]int64{r.Time, r.Count, r.Extra} {
		value = binary.BigEndian.AppendUint64(value, uint64(n))
	}
	return value
}

// Parse is the reverse of Append. For a foreign value it returns a counter that was never used.
func Parse(value []byte, keepsLog bool) (s algorithm.State, ok bool) {
	if len(value) == 0 || len(value)%recordSize != 0 {
		return s, false
	}
	all := make([]algorithm.Record, 0, len(value)/recordSize+1)
	for b := range slices.Chunk(value, recordSize) {
		time := binary.BigEndian.Uint64(b)
		count := binary.BigEndian.Uint64(b[8:])
		extra := binary.BigEndian.Uint64(b[16:])
		if max(time, count, extra) >= 1<<53 { // beyond what an algorithm may store
			return s, false
		}
		all = append(all, algorithm.Record{Time: int64(time), Count: int64(count), Extra: int64(extra)})
	}
	s.Record = all[0]
	if keepsLog {
		s.Log = all[1:]
	}
	return s, true
}
