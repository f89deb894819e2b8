package redisstore_test

import (
	"fmt"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

// Nothing connects before the first request, so an engine starts while Redis is down.
func ExampleStore() {
	engine, err := core.New(core.Config{
		Store:          redisstore.Store{URL: "redis://localhost:6379", Prefix: "shop"},
		OnStoreFailure: core.FailLocal,
		Default:        core.Use("100/minute"),
	})
	fmt.Println(err, engine.Close())
	// Output: <nil> <nil>
}
