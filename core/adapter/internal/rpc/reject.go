package rpc

import (
	"encoding/binary"
	"encoding/json"
	"net/http"
	"strconv"
)

// connectError is the body of a unary call that has failed.
type connectError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// endMessage is the last frame of a Connect stream.
type endMessage struct {
	Error *connectError `json:"error"`
}

// Reject answers a request whose protocol is not None. The message has to be printable ASCII without a %.
func Reject(w http.ResponseWriter, r *http.Request, code Code, message string) {
	h := w.Header()
	failure := &connectError{Code: codes[code].name, Message: message}
	protocol, mediaType := contentOf(r.Header)
	switch protocol {
	case GRPC, GRPCWeb:
		// Headers without a body are also the trailers. Only after such a response does a client retry.
		h.Set("Content-Type", mediaType)
		h.Set("Grpc-Status", strconv.Itoa(int(code)))
		h.Set("Grpc-Message", message)
		w.WriteHeader(http.StatusOK)
	case ConnectStream:
		payload, _ := json.Marshal(endMessage{failure}) // strings cannot fail
		prefix := binary.BigEndian.AppendUint32([]byte{endOfStream}, uint32(len(payload)))
		h.Set("Content-Type", mediaType)
		w.WriteHeader(http.StatusOK)
		_, _ = w.Write(append(prefix, payload...)) // a client that has left cannot be told
	default:
		h.Set("Content-Type", "application/json")
		w.WriteHeader(code.Status())
		_ = json.NewEncoder(w).Encode(failure) // as above
	}
}
