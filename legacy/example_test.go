package legacy_test

import (
	"fmt"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/legacy"
)

// oneRequest stands for a limiter such as that of golang.org/x/time/rate.
type oneRequest struct{ used bool }

func (l *oneRequest) Allow() (allowed bool) {
	allowed, l.used = !l.used, true
	return allowed
}

func ExampleFromAllow() {
	limiters := map[string]core.Limiter{"old": legacy.FromAllow(&oneRequest{})} // for Config.Limiters
	for range 2 {
		verdict, _ := limiters["old"].Decide(core.Request{})
		fmt.Println(verdict.Rejected)
	}
	// Output:
	// false
	// true
}
