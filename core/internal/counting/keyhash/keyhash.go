// Package keyhash names a counter, within one process, by 64 bits that no client
// can predict. Among a million counters, a new one meets another's hash once in
// 10^13 times.
package keyhash

import "hash/maphash"

var seed = maphash.MakeSeed()

// Of returns the hash of an op's Counter and Key. It is never zero.
func Of(counter uint64, key []byte) uint64 {
	return max(maphash.Bytes(seed, key)^counter, 1)
}
