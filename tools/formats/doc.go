// Package formats holds what the library writes and publishes against independent parsers. The
// tests are here so that those parsers stay out of users' module graphs.
package formats
