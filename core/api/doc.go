// Package api declares the types that an application and the engine's internals
// both use. Package core has each under the same name, so an application need not
// import this one.
package api
