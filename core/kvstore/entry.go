package kvstore

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/storing/records"
)

// A value is a version byte, the expiry in 64 bits, big-endian, the state's records, and the
// CRC-32 of all that. This is the stored format.
const (
	version      = 1
	headerSize   = 1 + 8
	checksumSize = 4
)

// entry is a counter's state, and when it expires on the engine's clock.
type entry struct {
	state   algorithm.State
	expires int64
}

func (e entry) encode() []byte {
	value := binary.BigEndian.AppendUint64([]byte{version}, uint64(e.expires))
	value = records.Append(value, e.state)
	return binary.BigEndian.AppendUint32(value, crc32.ChecksumIEEE(value))
}

// decode reads a torn or foreign value as a counter that was never used, which
// the next charge replaces.
func decode(value []byte, keepsLog bool) entry {
	end := len(value) - checksumSize
	if end < headerSize || value[0] != version {
		return entry{}
	}
	if crc32.ChecksumIEEE(value[:end]) != binary.BigEndian.Uint32(value[end:]) {
		return entry{}
	}
	state, ok := records.Parse(value[headerSize:end], keepsLog)
	if !ok {
		return entry{}
	}
	return entry{state: state, expires: int64(binary.BigEndian.Uint64(value[1:]))}
}
