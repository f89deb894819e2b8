// Package keyhash names a counter, within one process, by 64 bits that no client
// can predict. Among a million counters, a new one meets another's hash once in
// 10^13 times.
package keyhash

import "hash/maphash"

var seed = maphash.MakeSeed()

// Keyless returns the Counter that has a hash with an empty key. It is for
// changing a counter in this process's memory when only its hash was kept.
func Keyless(hash uint64) uint64 { return hash ^ maphash.Bytes(seed, nil) }

// Of returns the hash of an op's Counter and Key. It is never zero.
func Of(counter uint64, key []byte) uint64 {
	return max(maphash.Bytes(seed, key)^counter, 1)
}
