//go:build !unix

package pgstore

import "net"

// hasUnreadInput cannot tell here. The pool still checks a connection that was idle for a second.
func hasUnreadInput(net.Conn) bool { return false }
