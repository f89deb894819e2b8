package outagemodel_test

import (
	"flag"
	"fmt"
	"sync"
	"testing"

	"github.com/ratelimit/ratelimit/core/internal/testsupport/outagemodel"
	"github.com/ratelimit/ratelimit/core/memstore"
)

var seeds = flag.Uint64("seeds", 100, "how many seeds to play")

// The seeds run side by side, as each spends its time waiting for probes.
func TestOutagesInMemory(t *testing.T) {
	var wg sync.WaitGroup
	for seed := range *seeds {
		wg.Go(func() {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { outagemodel.Run(t, memstore.Store{}, seed) })
		})
	}
	wg.Wait()
}
