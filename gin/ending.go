package ratelimit

import (
	"bufio"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/adapter/httpadapter"
)

func runToEnd(c *gin.Context, ending *adapter.Ending) {
	status := http.StatusInternalServerError // unless the handler returns
	defer func() { ending.End(status) }()
	w := &watcher{ResponseWriter: c.Writer, ending: ending}
	c.Writer = w
	c.Next()

	status = c.Writer.Status()
	// A middleware further out will answer an error that has no status yet.
	w.awaited = !w.hijacked && len(c.Errors) > 0 && !c.Writer.Written() && status == http.StatusOK
	if w.hijacked || w.awaited {
		status = adapter.StatusUnknown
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
	return httpadapter.Hijack(w.ending, w.ResponseWriter.Hijack)
}

func (w *watcher) Unwrap() http.ResponseWriter { return w.ResponseWriter }
