// Package store holds the contract between the engine and the places that keep
// counters.
//
// A store written in Go takes these steps for each call:
//
//  1. Lock the call's counters against all engines, those that do not exist yet too. Lock them
//     in a fixed order: calls name them in any, and would otherwise deadlock.
//  2. Load each into Op.Loaded. That is the zero State for one that does not exist, and may be
//     for one that has expired.
//  3. Read the clock. A time from before the lock could be older than the state.
//  4. Call Compute.
//  5. Save or delete those that ask for it, all or none, and unlock.
package store

import (
	"context"
	"log/slog"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

// Store describes where counters are kept. It is a plain value of settings and
// holds no resources, so several engines may open the same one.
type Store interface {
	// Check reports why the store cannot run the algorithm, or nil. It does no I/O.
	Check(a *algorithm.Algorithm) error
	// Open returns the counters for one engine. It must not connect: an engine
	// starts while its store is down.
	Open(env Env) (Counters, error)
}

// Env is what an engine lends its store.
type Env struct {
	// Now returns the engine's time, in microseconds since the Unix epoch.
	Now func() int64
	// ClockSet says that the user chose the clock, so a store with a clock of
	// its own must use Now.
	ClockSet bool
	Logger   *slog.Logger
	// Algorithms lists every algorithm that an Op can name.
	Algorithms []*algorithm.Algorithm
}

// Counters is an open store, safe for concurrent use.
type Counters interface {
	// Apply does verb to all ops as one atomic step and fills in their results.
	// The ops name different counters, and are reused once it returns. Those of an
	// Adjust do not depend on each other, and may be applied one by one.
	//
	// ctx carries the request's values but is never cancelled, so that a client
	// cannot escape by hanging up. The store bounds its own time, as only it can
	// tell a queue from an outage. An error is an outage, unless it wraps ErrBug,
	// ErrBusy or ErrFull; failure.go has those. It fails every op; to fail only some,
	// see Op.Err.
	Apply(ctx context.Context, verb Verb, ops []Op) error
	// Close releases what Open and Apply acquired.
	Close() error
}

// Verb is what a call does to its counters.
type Verb uint8

// The verbs of Counters.Apply.
const (
	Take   Verb = iota // charge all, or none if one that is not a shadow rejects
	Peek               // answer as Take would, and change nothing
	Adjust             // change the charge at Stamp by Cost, which has a sign
	Reset              // forget the counters
)

// MaxOps is the most ops that one call carries.
const MaxOps = 1024

// Op is one counter's part in a call. Counter and Key together name the counter.
type Op struct {
	// Counter stands for the policy, endpoint, algorithm, interval and
	// alignment. It is the same in every process and release.
	Counter uint64
	// Key stands for the client. It may hold an address or identity in the
	// clear: hash it before it leaves the process.
	Key []byte
	// Policy is what the counter belongs to, for a store that keeps one policy's
	// flood from costing another its counters. It may be nil.
	Policy *Policy
	Rule   *algorithm.Rule
	Cost   int64
	// Stamp is, for Adjust, the Result.Stamp of the charge.
	Stamp int64
	// Shadow says that a rejection here does not stop the other ops.
	Shadow bool
	// Refundable says that units may come back before their time, so a
	// rejection must not be remembered.
	Refundable bool

	// Loaded is the stored state, set by the store for Compute.
	Loaded algorithm.State
	// Outcome is the answer. The engine needs its Result and its Debt, and for bans and resets
	// the State's Record. Where Expires is set, it goes on from that Record in an outage.
	Outcome algorithm.Outcome
	// Now is the time at which the store answered, on the clock that it used.
	Now int64
	// Err fails this op alone, for a store whose shards fail apart. A Take with
	// such an op charges none of the others, and the engine asks for them again. An
	// Adjust or a Reset still applies its other ops, as the engine does not repeat those.
	Err error
}

// Policy names a policy. Counters with the same Counter have the same ID.
type Policy struct {
	ID uint64
	// Name is for logs.
	Name string
	// Breadth is for a store that cannot charge a stage in one step. A charge that it
	// may have to take back does least harm on the narrowest key.
	Breadth Breadth
}

// Breadth is how many clients share one key of a policy.
type Breadth uint8

// The breadths, from the narrowest.
const (
	OneClient Breadth = iota
	Group
	Everyone
)
