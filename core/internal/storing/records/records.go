// Package records writes a counter's state as the file and PostgreSQL stores keep it: its
// record, and then its log's records, if any. A record is three numbers, and a number is 64
// bits, big-endian. This is the stored format.
package records

import (
	"encoding/binary"
	"slices"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

const (
	numberSize = 8
	recordSize = 3 * numberSize
)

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
	for number := range slices.Chunk(value, numberSize) {
		if binary.BigEndian.Uint64(number) >= 1<<53 { // beyond what an algorithm may store
			return s, false
		}
	}
	s.Record = parseRecord(value)
	if keepsLog {
		s.Log = make([]algorithm.Record, 0, len(value)/recordSize) // with room for one more
		for record := range slices.Chunk(value[recordSize:], recordSize) {
			s.Log = append(s.Log, parseRecord(record))
		}
	}
	return s, true
}

func parseRecord(b []byte) algorithm.Record {
	number := func(n int) int64 { return int64(binary.BigEndian.Uint64(b[n*numberSize:])) }
	return algorithm.Record{Time: number(0), Count: number(1), Extra: number(2)}
}
