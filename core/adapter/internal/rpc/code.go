package rpc

import (
	"net/http"
	"strconv"
	"strings"
)

// Code is a call's own status, by its number in gRPC.
type Code uint32

// The codes of a rejection.
const (
	ResourceExhausted Code = 8
	Unavailable       Code = 14
)

// codes has, by number, each one's name in Connect, and its HTTP status as in google/rpc/code.proto.
var codes = [...]struct {
	name   string
	status int
}{
	{"ok", http.StatusOK},
	{"canceled", 499},
	{"unknown", http.StatusInternalServerError},
	{"invalid_argument", http.StatusBadRequest},
	{"deadline_exceeded", http.StatusGatewayTimeout},
	{"not_found", http.StatusNotFound},
	{"already_exists", http.StatusConflict},
	{"permission_denied", http.StatusForbidden},
	{"resource_exhausted", http.StatusTooManyRequests},
	{"failed_precondition", http.StatusBadRequest},
	{"aborted", http.StatusConflict},
	{"out_of_range", http.StatusBadRequest},
	{"unimplemented", http.StatusNotImplemented},
	{"internal", http.StatusInternalServerError},
	{"unavailable", http.StatusServiceUnavailable},
	{"data_loss", http.StatusInternalServerError},
	{"unauthenticated", http.StatusUnauthorized},
}

// Status returns the HTTP status that a code counts as.
func (c Code) Status() int {
	if uint64(c) >= uint64(len(codes)) {
		return http.StatusInternalServerError
	}
	return codes[c].status
}

// statusOfNumber returns zero for a text that is no number.
func statusOfNumber(text string) int {
	code, err := strconv.ParseUint(strings.TrimSpace(text), 10, 32)
	if err != nil {
		return 0
	}
	return Code(code).Status()
}

func statusOfName(name string) int {
	for _, code := range codes {
		if code.name == name {
			return code.status
		}
	}
	return http.StatusInternalServerError
}
