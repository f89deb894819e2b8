// Package defaults runs each entry point of every module with nothing optional set. The modules'
// own tests nearly always bring a logger and a clock, and most users bring neither.
package defaults
