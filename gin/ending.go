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
	// Such an error is for middleware further out to answer. It is no 200, even if middleware
	// further in has sent an empty one, as gzip does.
	unanswered := len(c.Errors) > 0 && status == http.StatusOK && w.Size() <= 0
	if w.hijacked || unanswered {
		status = adapter.StatusUnknown
	}
	if unanswered && !w.hijacked {
		c.Writer = &lateWatcher{ResponseWriter: c.Writer, ending: ending}
	}
}

// lateWatcher notes a status that is set after the middleware has returned. It goes around
// whatever writer has been left by then, as that may pass nothing on.
type lateWatcher struct {
	gin.ResponseWriter
	ending *adapter.Ending
}

func (w *lateWatcher) WriteHeader(status int) {
	if status >= http.StatusOK {
		w.ending.End(status)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *lateWatcher) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// watcher notes when the status goes out, and a hijack, which Gin reports as a 200.
type watcher struct {
	gin.ResponseWriter
	ending   *adapter.Ending
	hijacked bool
}

func (w *watcher) WriteHeaderNow() {
	w.ending.Headed(w.Status())
	w.ResponseWriter.WriteHeaderNow()
}

func (w *watcher) Write(b []byte) (int, error) {
	w.ending.Writing(w.Status(), b)
	return w.ResponseWriter.Write(b)
}

func (w *watcher) WriteString(s string) (int, error) {
	w.ending.WritingString(w.Status(), s)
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
