package guard

import (
	"context"
	"fmt"
	"slices"

	"github.com/ratelimit/ratelimit/core/store"
)

// This file has what the guard and the built-in stores do alike with a call that fails, or is rejected.

// SetErr gives all ops the same Err, which may be nil.
func SetErr(ops []store.Op, err error) {
	for i := range ops {
		ops[i].Err = err
	}
}

// FirstErr returns the first Err among the ops, or nil.
func FirstErr(ops []store.Op) error {
	for i := range ops {
		if ops[i].Err != nil {
			return ops[i].Err
		}
	}
	return nil
}

// Rejects reports whether the answers to a Take reject it.
func Rejects(ops []store.Op) bool {
	return slices.ContainsFunc(ops, func(op store.Op) bool { return !op.Outcome.Allowed && !op.Shadow })
}

// NotRun marks a failure as one that has changed nothing. It returns nil for nil.
func NotRun(cause error) error {
	if !store.MayHaveRun(cause) {
		return cause
	}
	return fmt.Errorf("%w: %w", store.ErrNotRun, cause)
}

// ApplySafely calls a store, and turns a panic into store.ErrBug.
func ApplySafely(ctx context.Context, counters store.Counters, verb store.Verb, ops []store.Op) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: panic in a store or an algorithm: %v", store.ErrBug, cause)
		}
	}()
	return counters.Apply(ctx, verb, ops)
}
