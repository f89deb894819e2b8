//go:build unix

package pgstore

import (
	"crypto/tls"
	"errors"
	"net"
	"syscall"
)

// hasUnreadInput looks at a socket without waiting. On an idle connection, input is most likely
// its end, or the server's last words.
func hasUnreadInput(conn net.Conn) (has bool) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return true
	}
	err = raw.Control(func(fd uintptr) {
		_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK) // Go's sockets never block
		has = !errors.Is(err, syscall.EAGAIN)
	})
	return has || err != nil
}
