// Package core is the rate-limiting engine behind the adapters for Gin, Echo, net/http and gRPC.
//
// # Basics
//
// An [Engine] decides requests, and an adapter puts it in front of a router. [MustRate] makes
// one that counts each client address in memory:
//
//	engine := core.MustRate("100/minute")
//	handler := ratelimit.HTTP(engine)(mux) // package nethttp
//
// A client over the limit gets a 429 with a Retry-After. One engine is enough for a service.
//
// # Policies
//
// For more than one rate, give [New] a [Config], as a Go literal or from a file with package
// config. A [Policy] is a rate and whom it counts. Routes list the policies that they have:
//
//	engine, err := core.New(core.Config{
//		Policies: map[string]core.Policy{
//			"login":   {Rate: "5/minute"},
//			"exports": {Rate: "100/day", Key: []string{"identity"}},
//		},
//		Default: core.Use("600/minute"),
//		Routes:  map[string]core.List{"POST /login": core.Use("default", "login")},
//	})
//
// Servers share their counts through Config.Store: see packages redisstore and pgstore. While
// that is down, each goes on counting by itself. Call [Engine.Close] after the server has shut down.
//
// # Outside middleware
//
// [Engine.Take] charges a [Subject], and returns a [Decision]:
//
//	d, err := engine.Take(ctx, core.Subject{Identity: core.Identity{ID: "ann"}}, "exports")
//	if err == nil && !d.Allowed() {
//		log.Print("try again in ", d.RetryAfter)
//	}
//
// [Engine.Wait] waits for room, [Engine.Peek] only looks, and [Engine.Reset] forgets.
package core
