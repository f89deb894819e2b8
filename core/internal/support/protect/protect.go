// Package protect calls the application's functions, so that a panic in one costs
// a single request and leaves no lock or slot taken.
package protect

import "fmt"

// Call turns a panic into an error.
func Call(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return call()
}
