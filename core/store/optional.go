package store

// This file has what a store may offer beyond Apply. One that lacks a part keeps
// working, and a configuration that needs it fails at start-up.

// Sharded is for Counters whose parts fail apart. The engine then follows the
// health of each, and leaves only a failing one alone.
type Sharded interface {
	// ShardOf returns the number of the part that holds an op's counter. It does no I/O.
	ShardOf(op *Op) int
}

// Reporter is for Counters that know how much they hold.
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

// Leaser is for a Store, and says that it can hold concurrent policies. Their
// slots are an algorithm with a log like any other, so a store that saves a state
// whole and lets it expire needs only this method.
type Leaser interface {
	KeepsLeases()
}
