package pgstore

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/support/protect"
	"github.com/ratelimit/ratelimit/core/store"
)

// stripes is the number of locks that all counters share. A row's own lock would be a write, and
// would miss a row that does not exist yet. A lock for each key could fill PostgreSQL's table
// of locks, which by default has room for 6,400, and which the application needs too.
const stripes = 2048

// key is the start of the client's SHA-256, and the counter. This is the stored format.
type key [16 + 8]byte

func keyOf(op *store.Op) (k key) {
	client := sha256.Sum256(op.Key)
	copy(k[:16], client[:])
	binary.BigEndian.PutUint64(k[16:], op.Counter)
	return k
}

// stripe goes by the client alone, so that all its policies need one lock. It is part of the
// stored format.
func (k *key) stripe() int32 { return int32(binary.BigEndian.Uint16(k[:]) % stripes) }

// request is a copy of one call, as its batch may outlast the caller's wait.
type request struct {
	verb store.Verb
	keys []key
	ops  []store.Op
	// bug is an algorithm's panic, which fails no other request.
	bug error
}

func newRequest(verb store.Verb, ops []store.Op) *request {
	req := &request{verb: verb, keys: make([]key, len(ops)), ops: slices.Clone(ops)}
	rules := make([]algorithm.Rule, len(ops))
	for i := range ops {
		req.keys[i] = keyOf(&ops[i])
		rules[i] = *ops[i].Rule
		req.ops[i].Rule = &rules[i]
	}
	return req
}

// compute answers the request, and changes the rows in memory.
func (req *request) compute(rows map[key]*row, now int64) {
	for i := range req.ops {
		op := &req.ops[i]
		op.Loaded = rows[req.keys[i]].load(op.Rule.Algorithm)
	}
	err := protect.Call(func() error {
		store.Compute(req.verb, req.ops, now)
		return nil
	})
	if err != nil {
		req.bug = fmt.Errorf("%w in an algorithm: %w", store.ErrBug, err)
		return
	}
	for i := range req.ops {
		if out := &req.ops[i].Outcome; out.Write {
			rows[req.keys[i]].set(out.State, out.Expires-now)
		}
	}
}

// read copies the answers into the caller's ops.
func (req *request) read(ops []store.Op) error {
	for i := range ops {
		ops[i].Outcome = req.ops[i].Outcome
		ops[i].Outcome.State.Log = nil // or a remembered rejection would keep it
		ops[i].Now = req.ops[i].Now
	}
	return req.bug
}
