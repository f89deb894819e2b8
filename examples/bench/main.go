// Bench measures this limiter beside other Go limiters. They take turns on the
// same work, and each ratio is the median of the rounds' ratios, so that a noisy
// machine slows all alike.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

var (
	only    = flag.String("only", "", "run the sections whose names match this regular expression")
	rounds  = flag.Int("rounds", 21, "turns for each contender")
	turn    = flag.Duration("turn", 100*time.Millisecond, "the length of a turn")
	alone   = flag.String("contender", "", "with -cpuprofile, the contender to measure (default: ours)")
	profile = flag.String("cpuprofile", "", "measure only this limiter, and write its CPU profile to this file")
	child   = flag.Bool("child", false, "run the sections in this process")
)

// section is one result, or a few that belong together.
type section struct {
	name string
	run  func()
}

func main() {
	flag.Parse()
	logging.Disable()
	if !*child {
		fmt.Printf("%s %s/%s, %d cores\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	}
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	redis := &redisServer{}
	defer redis.stop()
	chosen := must(regexp.Compile(*only))
	for _, sections := range [][]section{middlewareSections(), grpcSections(), memorySections(), redis.sections(), postgresSections(), ownSections(), featureSections()} {
		for _, s := range sections {
			switch {
			case !chosen.MatchString(s.name):
			case *child || *profile != "":
				fmt.Printf("\n%s\n", s.name)
				s.run()
			default:
				runApart(s)
			}
		}
	}
}

// runApart gives a section a process of its own. Some peers never free their
// memory, and collecting around it would slow down the sections that follow.
func runApart(s section) {
	cmd := exec.Command(must(os.Executable()), append(os.Args[1:], "-child", "-only", "^"+regexp.QuoteMeta(s.name)+"$")...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	check(cmd.Run())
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
