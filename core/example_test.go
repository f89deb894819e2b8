package core_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core"
)

func ExamplePolicy() {
	engine, err := core.New(core.Config{Policies: map[string]core.Policy{
		"exports": {Rate: "10/day", Key: []string{"identity"}, Plans: map[string]core.Plan{"pro": {Rate: "500/day"}}},
	}})
	if err != nil {
		log.Panic(err)
	}
	defer engine.Close()

	for _, id := range []core.Identity{{ID: "ann"}, {ID: "bob", Plan: "pro"}} {
		d, _ := engine.Take(context.Background(), core.Subject{Identity: id}, "exports")
		for q := range d.Quotas() {
			fmt.Println(id.ID, "has", q.Remaining, "of", q.Limit)
		}
	}
	// Output:
	// ann has 9 of 10
	// bob has 499 of 500
}

func ExampleDecision_Settle() {
	engine, err := core.New(core.Config{Policies: map[string]core.Policy{
		"tokens": {Rate: "1000/day", Key: []string{"identity"}, Cost: 500, Settle: true},
	}})
	if err != nil {
		log.Panic(err)
	}
	defer engine.Close()

	ctx, ann := context.Background(), core.Subject{Identity: core.Identity{ID: "ann"}}
	d, _ := engine.Take(ctx, ann, "tokens") // charges the estimate
	if err := d.Settle(ctx, 120); err != nil {
		log.Panic(err)
	}
	usage, _ := engine.Usage(ctx, ann)
	fmt.Println(usage[0].Used)
	// Output: 120
}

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
