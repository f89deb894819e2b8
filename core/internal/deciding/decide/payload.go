package decide

import (
	"log/slog"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/budget"
)

// This file has what becomes of a request's body, or of a call's message, while it waits.
//
// On HTTP/1, Go notices a client that hangs up only once the body has been read. On HTTP/2,
// an unread body holds up its whole connection. So a body is read before its request takes
// a place. That happens on the request's own goroutine, as a Read may write to the response.

// Upload is a Message whose body may still be on its connection.
type Upload interface {
	// UnreadLength returns the length of the body, or zero if there is none to read ahead.
	// After ReadAhead it is above PerBody if that did not get to the end.
	UnreadLength() int64
	// SharesConnection reports whether an unread body holds up other requests.
	SharesConnection() bool
	// ReadAhead returns the message to go on with. Its body gives the memory back as it is read.
	ReadAhead(memory *budget.Reservation) api.Message
}

// Leave has to be called when a middleware is done with a request. What is left of a body that
// was read ahead then no longer counts.
func (req *Request) Leave() { req.bodyMemory.Release() }

// reserveMemory leaves no time to wait for a request whose payload has no room. It is then
// rejected as any other that cannot fit in time.
func (w *waiter) reserveMemory() {
	if w.stage.req.Patience == AsPolicySays && !w.findsRoom() {
		w.longest = 0
	}
}

func (w *waiter) findsRoom() bool {
	switch m := w.stage.req.Message.(type) {
	case api.Sized:
		w.memory = w.reserve(m.Size())
		return w.memory != nil
	case Upload:
		length := m.UnreadLength()
		if length == 0 {
			return true
		}
		if length <= budget.PerBody {
			w.memory = w.reserve(length)
		}
		return w.memory != nil || !m.SharesConnection()
	default:
		return true
	}
}

// reserve counts bytes against the client's identity, or without one against its address.
func (w *waiter) reserve(size int64) *budget.Reservation {
	client := w.stage.req.appendText(nil, w.stage.req.Identity.ID)
	memory := w.room.budget.Reserve(string(client), size)
	if memory == nil {
		w.room.log.Seldom(slog.LevelWarn, "", "the requests that wait have no memory left for one more of this size, so on HTTP/2 and gRPC it is rejected at once; "+
			"if that is no flood, raise the limit that they wait for")
	}
	return memory
}

// mustRead reports whether the request has to read its payload before it takes a place.
func (w *waiter) mustRead() bool {
	switch m := w.stage.req.Message.(type) {
	case api.Sized:
		return !m.Received()
	case Upload:
		return w.memory != nil // it is reserved only for a body that is to be read
	default:
		return false
	}
}

// readPayload turns a request away that would get no place, so that nobody uploads in vain.
func (w *waiter) readPayload() (next step) {
	w.waitsFor.Pending = w.waitsFor.roomIsPending()
	if !w.room.queue.IsWorthJoining(w.waitsFor.line(), w.isWorthWaiting) {
		w.shortenWaits()
		return leave
	}
	switch m := w.stage.req.Message.(type) {
	case api.Sized:
		m.Receive()
	case Upload:
		w.readBody(m)
	}
	w.reserveMemory() // only now is the size certain
	w.restartWait()
	return askInTurn
}

func (w *waiter) readBody(upload Upload) {
	w.stage.req.Message = upload.ReadAhead(w.memory)

	// The bytes outlast the wait. A middleware that does both stages reads twice if the
	// application has wrapped the body in between.
	w.stage.req.bodyMemory.Release()
	w.stage.req.bodyMemory = w.memory
	w.memory = nil
}
