package main

import (
	"fmt"
	"log"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// The limit is so high that nothing is rejected, unless a section says otherwise.
const (
	limit, rateText = 1_000_000_000, "1000000000/hour"
	someClients     = 10_000
	manyClients     = 1_000_000
)

// decider answers for a client, and reports whether the answer was the expected one.
type decider func(client string) bool

type contender struct {
	name  string
	start func() decider
}

// race is one piece of work. The first contender is ours.
type race struct {
	clients []string
	// callers is the number of goroutines. Default: 1.
	callers int
	// target is the ratio to reach against the peer of this name, or the fastest.
	target  float64
	against string
}

// addresses returns distinct client addresses, each with the suffix.
func addresses(n int, suffix string) []string {
	clients := make([]string, n)
	for i := range clients {
		clients[i] = fmt.Sprintf("11.%d.%d.%d%s", i>>16, i>>8&255, i&255, suffix)
	}
	return clients
}

// run gives each contender its turns, and prints the medians.
func (r race) run(contenders ...contender) {
	if *profile != "" {
		i := max(slices.IndexFunc(contenders, func(c contender) bool { return c.name == *alone }), 0)
		contenders = contenders[i : i+1]
	}
	deciders := make([]decider, len(contenders))
	for i, c := range contenders {
		deciders[i] = c.start()
		// Clients come back in another order than they first came in.
		for _, at := range rand.Perm(len(r.clients)) {
			deciders[i](r.clients[at])
		}
	}
	times := make([][]float64, len(deciders))
	allocs := make([][]float64, len(deciders))
	ratios := make([][]float64, len(deciders))
	for round := range *rounds {
		for i, decide := range deciders {
			took, allocated := r.turn(contenders[i].name, decide)
			times[i] = append(times[i], took)
			allocs[i] = append(allocs[i], allocated)
			ratios[i] = append(ratios[i], took/times[0][round])
		}
	}
	closest := 0.0
	for i, c := range contenders {
		ratio := median(ratios[i])
		fmt.Printf("  %-22s %9.0f ns %5.1f allocations %7.2f times ours\n", c.name, median(times[i]), median(allocs[i]), ratio)
		fastestSoFar := r.against == "" && (closest == 0 || ratio < closest)
		if i > 0 && (c.name == r.against || fastestSoFar) {
			closest = ratio
		}
	}
	if r.target > 0 && closest > 0 {
		fmt.Printf("  target %.2f: %s with %.2f\n", r.target, verdict(closest >= r.target), closest)
	}
}

// turn returns the nanoseconds and the allocations per decision.
func (r race) turn(name string, decide decider) (took, allocs float64) {
	var before, after runtime.MemStats
	var over atomic.Bool
	var total atomic.Int64
	var callers sync.WaitGroup
	runtime.GC()
	runtime.ReadMemStats(&before)
	began := time.Now()
	time.AfterFunc(*turn, func() { over.Store(true) })
	for range max(r.callers, 1) {
		callers.Go(func() {
			n := 0
			for at := rand.IntN(len(r.clients)); !over.Load(); n++ {
				at++
				if at == len(r.clients) {
					at = 0
				}
				if !decide(r.clients[at]) {
					log.Panicf("%s gave an unexpected answer", name)
				}
			}
			total.Add(int64(n))
		})
	}
	callers.Wait()
	elapsed := time.Since(began)
	runtime.ReadMemStats(&after)
	return float64(elapsed) / float64(total.Load()), float64(after.Mallocs-before.Mallocs) / float64(total.Load())
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}
