//go:build !race

package ratelimit_test

import (
	"testing"

	"github.com/ratelimit/ratelimit/core/limittest"
)

// The two are the state with the copy of the request that carries it, and Echo 5.0's own for any middleware.
func TestAllocations(t *testing.T) { limittest.TestAllocations(t, build, 2) }
