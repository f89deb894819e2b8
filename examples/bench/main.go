// Bench measures this limiter beside other Go limiters. They take turns on the
// same work, and each ratio is the median of the rounds' ratios, so that a noisy
// machine slows all alike.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
)

var (
	only    = flag.String("only", "", "run the sections whose names match this regular expression")
	rounds  = flag.Int("rounds", 31, "turns for each contender")
	turn    = flag.Duration("turn", 60e6, "the length of a turn")
	profile = flag.String("cpuprofile", "", "measure only this limiter, and write its CPU profile to this file")
)

// section is one result, or a few that belong together.
type section struct {
	name string
	run  func()
}

func main() {
	flag.Parse()
	fmt.Printf("%s %s/%s, %d cores\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	redis := &redisServer{}
	defer redis.stop()
	chosen := must(regexp.Compile(*only))
	for _, sections := range [][]section{middlewareSections(), memorySections(), redis.sections(), ownSections()} {
		for _, s := range sections {
			if chosen.MatchString(s.name) {
				fmt.Printf("\n%s\n", s.name)
				s.run()
			}
		}
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
