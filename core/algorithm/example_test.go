package algorithm_test

import (
	"fmt"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

// A step only computes. Its caller keeps the state.
func Example() {
	const second = 1_000_000
	rule := &algorithm.Rule{Algorithm: algorithm.TokenBucket, Limit: 1, Interval: second, Capacity: 2}
	var state algorithm.State
	for _, now := range []int64{0, 0, second / 4, second} {
		out := rule.Algorithm.Step(rule, state, now, 1)
		if out.Write {
			state = out.State
		}
		fmt.Println(out.Allowed, out.Wait)
	}
	// Output:
	// true 0
	// true 1000000
	// false 750000
	// true 1000000
}
