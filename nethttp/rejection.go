package ratelimit

import (
	"bufio"
	"net"
	"net/http"
)

// rejection keeps a replaced body that sets no status from going out as a 200. Like the writers
// of Gin and Echo, it can be flushed and hijacked.
type rejection struct {
	http.ResponseWriter
	status int
	// sent says that no status may follow.
	sent bool
}

func (w *rejection) WriteHeader(status int) {
	if !w.sent {
		w.sent = status >= http.StatusOK || status == http.StatusSwitchingProtocols
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *rejection) Write(b []byte) (int, error) {
	w.WriteHeader(w.status)
	return w.ResponseWriter.Write(b)
}

func (w *rejection) FlushError() error {
	w.WriteHeader(w.status)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *rejection) Flush() { _ = w.FlushError() } // a Flusher has no way to fail

func (w *rejection) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffer, err := http.NewResponseController(w.ResponseWriter).Hijack()
	w.sent = w.sent || err == nil
	return conn, buffer, err
}

func (w *rejection) Unwrap() http.ResponseWriter { return w.ResponseWriter }
