package ratelimit

import (
	"bufio"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core/adapter"
)

func runToEnd(c *gin.Context, ending *adapter.Ending) {
	w, status := &watcher{ResponseWriter: c.Writer, ending: ending}, http.StatusInternalServerError
	defer func() { ending.End(status) }()
	c.Writer = w
	c.Next()
	if status = c.Writer.Status(); w.hijacked {
		status = adapter.StatusUnknown
	} else if len(c.Errors) > 0 && !c.Writer.Written() && status == http.StatusOK {
		status, w.awaited = adapter.StatusUnknown, true // a middleware further out will answer the error
	}
}

// watcher notes when the status goes out, a hijack, which Gin reports as a 200,
// and a status that is set after the middleware has returned.
type watcher struct {
	gin.ResponseWriter
	ending            *adapter.Ending
	hijacked, awaited bool
}

func (w *watcher) WriteHeader(status int) {
	if w.awaited && status >= http.StatusOK {
		w.ending.End(status)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *watcher) WriteHeaderNow() {
	w.ending.Sent(w.Status())
	w.ResponseWriter.WriteHeaderNow()
}

func (w *watcher) Write(b []byte) (int, error) {
	w.ending.Sent(w.Status())
	return w.ResponseWriter.Write(b)
}

func (w *watcher) WriteString(s string) (int, error) {
	w.ending.Sent(w.Status())
	return w.ResponseWriter.WriteString(s)
}

func (w *watcher) Flush() {
	w.ending.Sent(w.Status())
	w.ResponseWriter.Flush()
}

func (w *watcher) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.hijacked = true
	return w.ending.Hijack(w.ResponseWriter.Hijack)
}

func (w *watcher) Unwrap() http.ResponseWriter { return w.ResponseWriter }
