// Package crowd makes many decisions at once, for the tests of the stores.
package crowd

import (
	"sync"

	"github.com/ratelimit/ratelimit/core"
)

// Outcomes counts those of n calls at once.
func Outcomes(n int, decide func(i int) core.Decision) map[core.Outcome]int {
	outcomes := make([]core.Outcome, n)
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { outcomes[i] = decide(i).Outcome })
	}
	calls.Wait()
	counts := map[core.Outcome]int{}
	for _, o := range outcomes {
		counts[o]++
	}
	return counts
}
