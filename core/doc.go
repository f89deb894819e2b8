// Package core is the rate-limiting engine behind the adapters for Gin, Echo,
// net/http and gRPC.
//
// Describe the limits in a [Config], as a Go literal or from a file with package
// config, start an [Engine] with [New], and hand it to an adapter. Outside
// middleware, call [Engine.Take], [Engine.Peek] and [Engine.Reset].
//
// Policy, Identity, Quota and the other plain types are declared in package api, where
// their fields are documented.
package core
