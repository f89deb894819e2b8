// Package lag makes a server on loopback as slow to reach as a distant one.
package lag

import (
	"io"
	"net"
	"time"
)

// Listen passes connections on to addr with a round trip's delay, until the
// listener is closed.
func Listen(addr string, roundTrip time.Duration) (net.Listener, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("tcp", addr)
			if err != nil {
				_ = client.Close()
				continue
			}
			go func() {
				_, _ = io.Copy(server, client)
				_ = server.Close()
			}()
			go delay(client, server, roundTrip)
		}
	}()
	return listener, nil
}

// delay holds each reply back by itself, so that the delay costs no throughput.
func delay(client io.WriteCloser, server io.Reader, by time.Duration) {
	due := make(chan func(), 4096)
	go func() {
		for write := range due {
			write()
		}
		_ = client.Close()
	}()
	defer close(due)
	for buffer := make([]byte, 1<<16); ; {
		n, err := server.Read(buffer)
		if err != nil {
			return
		}
		reply, at := append([]byte(nil), buffer[:n]...), time.Now().Add(by)
		due <- func() {
			time.Sleep(time.Until(at))
			_, _ = client.Write(reply)
		}
	}
}
