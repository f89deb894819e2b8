// Package released holds the tests of what a release promises: its counters open
// in every later one, and the names in its manual stay.
package released
