//go:build !race

package ratelimit_test

import (
	"testing"

	"github.com/ratelimit/ratelimit/core/limittest"
)

// The two are Echo's own for any middleware, and the state with the copy of the request that carries it.
func TestAllocations(t *testing.T) { limittest.TestAllocations(t, build, 2) }
