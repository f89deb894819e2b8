package kvstore

import (
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

// A value is a version byte, the expiry, the state's record, its log's records
// if any, and the CRC-32 of all that. A record is three numbers, and a number is
// 64 bits, big-endian. This is the stored format.
const (
	version      = 1
	headerSize   = 1 + 8
	recordSize   = 3 * 8
	checksumSize = 4
)

// entry is a counter's state, and when it expires on the engine's clock.
type entry struct {
	state   algorithm.State
	expires int64
}

func (e entry) encode() []byte {
	value := make([]byte, 0, headerSize+(1+len(e.state.Log))*recordSize+checksumSize)
	value = binary.BigEndian.AppendUint64(append(value, version), uint64(e.expires))
	for _, r := range append([]algorithm.Record{e.state.Record}, e.state.Log...) {
		for _, n := range [...]int64{r.Time, r.Count, r.Extra} {
			value = binary.BigEndian.AppendUint64(value, uint64(n))
		}
	}
	return binary.BigEndian.AppendUint32(value, crc32.ChecksumIEEE(value))
}

// decode reads a torn or foreign value as a counter that was never used, which
// the next charge replaces.
func decode(value []byte, keepsLog bool) entry {
	end := len(value) - checksumSize
	wholeRecords := end >= headerSize+recordSize && (end-headerSize)%recordSize == 0
	if !wholeRecords || value[0] != version {
		return entry{}
	}
	if crc32.ChecksumIEEE(value[:end]) != binary.BigEndian.Uint32(value[end:]) {
		return entry{}
	}
	records := make([]algorithm.Record, 0, end/recordSize+1)
	for b := range slices.Chunk(value[headerSize:end], recordSize) {
		time := binary.BigEndian.Uint64(b)
		count := binary.BigEndian.Uint64(b[8:])
		extra := binary.BigEndian.Uint64(b[16:])
		if max(time, count, extra) >= 1<<53 { // beyond what an algorithm may store
			return entry{}
		}
		records = append(records, algorithm.Record{Time: int64(time), Count: int64(count), Extra: int64(extra)})
	}
	e := entry{expires: int64(binary.BigEndian.Uint64(value[1:]))}
	e.state.Record = records[0]
	if keepsLog {
		e.state.Log = records[1:]
	}
	return e
}
