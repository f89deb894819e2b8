package store

import (
	"context"
	"time"
)

// This file has what a store may offer beyond Apply. One that lacks a part keeps
// working, and a configuration that needs it fails at start-up.

// Sharded is for Counters whose parts fail apart. The engine then follows the
// health of each, and leaves only a failing one alone.
type Sharded interface {
	// ShardOf returns the number of the part that holds an op's counter. It does no I/O.
	ShardOf(op *Op) int
}

// Timed is for Counters that have a timeout. The engine goes by it to call the store
// slow, and to bound a request's wait for the backlog. Without it, it takes a second.
type Timed interface {
	Timeout() time.Duration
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

// OverrideLog is for Counters that keep operators' overrides: one list of lines of
// text, which every engine follows. Lines have successive positions. Each method
// bounds its own time, and then returns an error that wraps os.ErrDeadlineExceeded.
type OverrideLog interface {
	// ReadOverrides returns some of the lines from a position on; if the list does
	// not have that position, from its start. It is called twice a second.
	ReadOverrides(ctx context.Context, from int64) (OverridePage, error)
	// WriteOverrides makes a change atomically, or reports false if the list does not end at change.End.
	WriteOverrides(ctx context.Context, change OverrideChange) (written bool, err error)
}

// OverridePage is a part of an OverrideLog. That of an empty one is the zero value.
type OverridePage struct {
	// The list has the positions from First to just before End. Lines start at From.
	First, From, End int64
	Lines            []string
	// Previous is the line just before From, if the list has one. By that an engine notices
	// a list that was rolled back, and has since grown again.
	Previous string
}

// OverrideChange appends to an OverrideLog.
type OverrideChange struct {
	// End is where the list has to end, and 0 if it has to be empty.
	End int64
	// Lines, of which there is at least one, get the positions from From on. None has a line break.
	From  int64
	Lines []string
	// KeepFrom, if not zero, drops the lines before that position.
	KeepFrom int64
	// KeepFor is how long the list has to last from now, at least.
	KeepFor time.Duration
}

// Board is for Counters on which servers can leave each other short-lived texts, as the admin
// page of all servers needs. Each method bounds its own time. The names of boards and of posts
// have only letters, digits and hyphens.
type Board interface {
	// Post puts a text on a board for some time, in place of an earlier post of that name.
	Post(ctx context.Context, board, name, text string, keepFor time.Duration) error
	// ReadBoard returns the texts whose time is not over, in any order, up to MaxPosts of them.
	ReadBoard(ctx context.Context, board string) ([]string, error)
}

// MaxPosts is the most that a Board has to keep.
const MaxPosts = 1000
