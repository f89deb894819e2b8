package core_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core"
)

func ExampleEngine_Take() {
	engine, err := core.New(core.Config{
		Policies: map[string]core.Policy{"messages": {Rate: "5/minute", Key: []string{"identity"}}},
		Clock:    clockwork.NewFakeClock(),
	})
	if err != nil {
		log.Panic(err)
	}
	defer engine.Close()

	ann := core.Subject{Identity: core.Identity{ID: "ann"}, Cost: 2}
	for range 3 {
		d, _ := engine.Take(context.Background(), ann, "messages")
		for q := range d.Quotas() {
			fmt.Println(d.Outcome, q.Remaining, d.RetryAfter)
		}
	}
	// Output:
	// allowed 3 0s
	// allowed 1 0s
	// rejected 1 1m0s
}

func ExampleMistakes() {
	_, err := core.New(core.Config{Policies: map[string]core.Policy{"login": {Rate: "5/minute"}}, Default: core.Use("logn")})
	fmt.Println(err)
	// Output: default.0: unknown policy "logn"; did you mean "login"?
}
