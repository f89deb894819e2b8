// Package rpc knows how gRPC, gRPC-Web and Connect run on HTTP. Most of their responses are a
// 200 whatever happened, and have the call's own status elsewhere.
package rpc

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Protocol is one way to send a call over HTTP.
type Protocol uint8

// The protocols, and where each has its status.
const (
	None          Protocol = iota // no call
	GRPC                          // in the headers or the trailers
	GRPCWeb                       // in the headers, or in the body's last frame
	ConnectStream                 // in the body's last frame
	ConnectUnary                  // it is HTTP's
)

// callType matches the content types of all but ConnectUnary. It lets no other text through, as a
// rejection repeats the request's.
var callType = regexp.MustCompile(`^application/(grpc|grpc-web|grpc-web-text|connect)(\+[\w.-]+)?$`)

// ProtocolOf returns that in which a request expects its answer.
func ProtocolOf(r *http.Request) Protocol {
	switch r.Method {
	case http.MethodPost:
		if protocol, _ := contentOf(r.Header); protocol != None {
			return protocol
		}
		if first(r.Header, "Connect-Protocol-Version") != "" {
			return ConnectUnary
		}
	case http.MethodGet:
		if strings.Contains(r.URL.RawQuery, "connect=v1") && r.URL.Query().Get("connect") == "v1" {
			return ConnectUnary
		}
	}
	return None
}

// contentOf returns the protocol that a Content-Type stands for, and that type without its parameters.
func contentOf(h http.Header) (_ Protocol, mediaType string) {
	mediaType, _, _ = strings.Cut(first(h, "Content-Type"), ";")
	mediaType = strings.ToLower(strings.TrimSpace(mediaType))
	mayMatch := strings.HasPrefix(mediaType, "application/grpc") || strings.HasPrefix(mediaType, "application/connect")
	switch {
	case !mayMatch || !callType.MatchString(mediaType): // the first spares other requests the second
		return None, ""
	case strings.HasPrefix(mediaType, "application/connect"):
		return ConnectStream, mediaType
	case strings.HasPrefix(mediaType, "application/grpc-web"):
		return GRPCWeb, mediaType
	default:
		return GRPC, mediaType
	}
}

// timeoutUnits has the units of Grpc-Timeout, as package time spells them.
var timeoutUnits = map[byte]string{'H': "h", 'M': "m", 'S': "s", 'm': "ms", 'u': "us", 'n': "ns"}

// Deadline returns when a call that begins now reaches its client's timeout, or the zero time.
// Of two it takes the earlier, as only the server knows which it heeds.
func Deadline(request http.Header) time.Time {
	var timeouts []time.Duration
	add := func(text string) {
		if timeout, err := time.ParseDuration(text); err == nil { // the server refuses any other
			timeouts = append(timeouts, timeout)
		}
	}
	if text := first(request, "Grpc-Timeout"); text != "" {
		last := len(text) - 1
		add(text[:last] + timeoutUnits[text[last]])
	}
	if text := first(request, "Connect-Timeout-Ms"); text != "" {
		add(text + "ms")
	}
	if len(timeouts) == 0 {
		return time.Time{}
	}
	return time.Now().Add(slices.Min(timeouts))
}

// first is Header.Get for a name that is canonical already.
func first(h http.Header, name string) string {
	if lines := h[name]; len(lines) > 0 {
		return lines[0]
	}
	return ""
}
