package redisstore

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"

	"github.com/ratelimit/ratelimit/core/store"
)

// tagSize is the length of a key's hash tag, and counterSize of what follows it.
const tagSize, counterSize = 32, len("}:") + 16

// keyOf names a counter as prefix:v1:{client}:counter. This is the stored format.
// The braces put a client's counters into one hash slot of a Cluster.
func keyOf(prefix string, op *store.Op) string {
	var space [128]byte
	var counter [8]byte
	client := sha256.Sum256(op.Key)
	binary.BigEndian.PutUint64(counter[:], op.Counter)
	key := append(space[:0], prefix...)
	key = append(key, ":v1:{"...)
	key = hex.AppendEncode(key, client[:tagSize/2])
	key = append(key, "}:"...)
	key = hex.AppendEncode(key, counter[:])
	return string(key)
}

func tagOf(key string) string { return key[len(key)-counterSize-tagSize : len(key)-counterSize] }

// shiftsSuffix names the key beside a log that has its pending shifts; see log.lua.
const shiftsSuffix = ":shifts"
