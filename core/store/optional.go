package store

// This file has what Counters may offer beyond Apply. The engine works without each.

// Sharded is for a store whose parts fail apart. The engine then follows the
// health of each, and leaves only a failing one alone.
type Sharded interface {
	// ShardOf returns the number of the part that holds an op's counter. It does no I/O.
	ShardOf(op *Op) int
}

// Reporter is for a store that knows how much it holds.
type Reporter interface {
	Stats() Stats
}

// Stats describes a store's contents.
type Stats struct {
	// Keys is the number of counters held, expired ones included until swept.
	Keys int64
	// Evictions is the number of live counters dropped to make room.
	Evictions int64
}
