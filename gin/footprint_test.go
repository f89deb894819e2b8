//go:build !race

package ratelimit_test

import (
	"testing"

	"github.com/ratelimit/ratelimit/core/limittest"
)

// The one is the state, with the copy of the request that carries it.
func TestAllocations(t *testing.T) { limittest.TestAllocations(t, build, 1) }
