package pgstore

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/support/protect"
	"github.com/ratelimit/ratelimit/core/store"
)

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

// request is ops that are applied in one step. It is a copy, as its batch may outlast the caller's wait.
type request struct {
	verb store.Verb
	keys []key
	ops  []store.Op
	// asked is the caller's own ops, which only the caller may touch.
	asked []store.Op

	// settled says that the ops have their answers, or else that err is final.
	settled bool
	err     error
	// abandoned says that the caller has stopped waiting.
	abandoned atomic.Bool
}

// requestsFor makes one for each op where the ops do not depend on each other. A counter that
// others want then holds up no other.
func requestsFor(verb store.Verb, ops []store.Op) []*request {
	if verb == store.Take || verb == store.Peek {
		return []*request{newRequest(verb, ops)}
	}
	requests := make([]*request, len(ops))
	for i := range ops {
		requests[i] = newRequest(verb, ops[i:i+1])
	}
	return requests
}

func newRequest(verb store.Verb, ops []store.Op) *request {
	req := &request{verb: verb, keys: make([]key, len(ops)), ops: slices.Clone(ops), asked: ops}
	rules := make([]algorithm.Rule, len(ops))
	for i := range ops {
		req.keys[i] = keyOf(&ops[i])
		rules[i] = *ops[i].Rule
		req.ops[i].Rule = &rules[i]
	}
	return req
}

// isPending reports whether the request still needs an answer.
func (req *request) isPending() bool { return !req.settled && !req.abandoned.Load() }

func pending(requests []*request) []*request {
	return slices.DeleteFunc(slices.Clone(requests), func(req *request) bool { return !req.isPending() })
}

func stripesOf(requests []*request) (numbers []int32) {
	for _, req := range requests {
		for i := range req.keys {
			numbers = append(numbers, req.keys[i].stripe())
		}
	}
	return numbers
}

// compute answers the request from the rows, and reports whether that would change any.
// An algorithm's panic fails no other request.
func (req *request) compute(v *view) (writes bool) {
	for i := range req.ops {
		op := &req.ops[i]
		op.Loaded = v.row(req.keys[i]).load(op.Rule.Algorithm)
	}
	err := protect.Call(func() error {
		store.Compute(req.verb, req.ops, v.now)
		return nil
	})
	if err != nil {
		req.err = fmt.Errorf("%w in an algorithm: %w", store.ErrBug, err)
		return false
	}
	req.err = nil
	return req.writes()
}

func (req *request) writes() bool {
	return slices.ContainsFunc(req.ops, func(op store.Op) bool { return op.Outcome.Write })
}

// apply is compute, and changes the rows in memory.
func (req *request) apply(v *view) {
	if !req.compute(v) {
		return
	}
	for i := range req.ops {
		if out := &req.ops[i].Outcome; out.Write {
			v.row(req.keys[i]).set(out.State, out.Expires-v.now)
		}
	}
}

// read copies the answers into ops.
func (req *request) read(ops []store.Op) error {
	if !req.settled {
		return store.ErrNotRun
	}
	for i := range ops {
		ops[i].Outcome = req.ops[i].Outcome
		ops[i].Outcome.State.Log = nil // or a remembered rejection would keep it
		ops[i].Now = req.ops[i].Now
	}
	return req.err
}
