package kvstore_test

import (
	"context"
	"fmt"
	"os"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/kvstore"
)

// A quota outlasts the engine that counted it.
func ExampleStore() {
	dir, _ := os.MkdirTemp("", "limits")
	for range 2 {
		engine, _ := core.New(core.Config{Store: kvstore.Store{Dir: dir}, Policies: map[string]core.Policy{"daily": {Rate: "1/day"}}})
		d, _ := engine.Take(context.Background(), core.Subject{}, "daily")
		fmt.Println(d.Outcome)
		_ = engine.Close()
	}
	_ = os.RemoveAll(dir)
	// Output:
	// allowed
	// rejected
}
