package memstore_test

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/memstore"
)

func ExampleStore() {
	engine, _ := core.New(core.Config{Store: memstore.Store{MaxKeys: 2}, Policies: map[string]core.Policy{"perIp": {Rate: "5/hour"}}})
	for _, ip := range []string{"192.0.2.1", "192.0.2.2", "192.0.2.3"} {
		_, _ = engine.Take(context.Background(), core.Subject{IP: netip.MustParseAddr(ip)}, "perIp")
	}
	stats, _ := engine.Stats()
	fmt.Printf("%+v\n", stats)
	// Output: {Keys:2 Evictions:1}
}
