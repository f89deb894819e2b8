// Package beside tests the adapters beside the middleware that people really use. It is
// here so that no module of the library has to require any of that.
package beside
