//go:build !race

package ratelimit_test

import (
	"testing"

	"github.com/ratelimit/ratelimit/core/limittest"
)

func TestAllocations(t *testing.T) { limittest.TestAllocations(t, build, 0) }
