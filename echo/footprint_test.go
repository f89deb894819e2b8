//go:build !race

package ratelimit_test

import (
	"testing"

	"github.com/ratelimit/ratelimit/core/limittest"
)

// They are Echo's own for any middleware, the state, and the copy of the request that carries it.
func TestAllocations(t *testing.T) { limittest.TestAllocations(t, build, 3) }
