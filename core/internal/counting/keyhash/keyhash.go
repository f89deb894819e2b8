// Package keyhash names a counter, within one process, by 64 bits that no client
// can predict. Among a million counters, a new one meets another's hash once in
// 10^13 times.
package keyhash

import "hash/maphash"

var seed = maphash.MakeSeed()

// Of returns the hash of an op's Counter and Key. It is never zero. No client's key is
// empty, so an op for the memory store may leave Key out, and give the hash as its Counter.
func Of(counter uint64, key []byte) uint64 {
	if len(key) > 0 {
		counter ^= maphash.Bytes(seed, key)
	}
	return max(counter, 1)
}
