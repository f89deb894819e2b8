package rpc

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"math"
	"net/http"
	"net/textproto"
	"slices"
	"strings"
)

// A body is a row of frames. Each is a byte of flags, its length in four bytes, and a payload.
const (
	prefixSize = 5

	compressed  = 0x01
	endOfStream = 0x02 // Connect's last frame, in JSON
	webTrailers = 0x80 // gRPC-Web's, as header lines

	// maxKept bounds what is kept of a response.
	maxKept = 64 << 10
)

// Response finds a call's own status in its HTTP response, as an HTTP status. Zero stands for
// one that is not known: the call was cut short, or its last frame cannot be read.
type Response struct {
	header http.Header
	// lastFlag marks the body's last frame. It is zero once the body can tell nothing more.
	lastFlag byte
	// frame is the start of the present frame, and skip the bytes left of one that is not the last.
	frame []byte
	skip  int
	// encoded is the whole body so far, if that is in base64 or gzip. Its frames are read at the end.
	encoded  []byte
	isBase64 bool
	// inBody is the status from the last frame.
	inBody int
}

// ResponseOf returns nil unless the response is a call's. One with a call's Content-Type is,
// whatever its HTTP status, as grpc-go's client ignores that status. So is a 200 with a Grpc-Status.
func ResponseOf(status int, header http.Header) *Response {
	switch protocol, mediaType := contentOf(header); {
	case protocol == ConnectStream:
		return &Response{header: header, lastFlag: endOfStream}
	case protocol == GRPCWeb:
		return &Response{header: header, lastFlag: webTrailers, isBase64: strings.HasPrefix(mediaType, "application/grpc-web-text")}
	case protocol != None, status == http.StatusOK && namesStatus(header):
		return &Response{header: header}
	default:
		return nil
	}
}

func namesStatus(header http.Header) bool {
	return statusIn(header) != 0 || slices.ContainsFunc(header["Trailer"], announcesStatus)
}

func announcesStatus(trailers string) bool {
	return strings.Contains(strings.ToLower(trailers), "grpc-status")
}

// Status returns the call's, once its handler has returned.
func (r *Response) Status() int {
	if r.encoded != nil && r.ReadsBody() {
		plain := Response{lastFlag: r.lastFlag}
		r.inBody = plain.Scan(r.decoded())
	}
	return cmp.Or(r.inBody, statusIn(r.header))
}

func (r *Response) decoded() []byte {
	body := r.encoded
	if body[0] == gzipStart {
		body = unzip(body)
	}
	if r.isBase64 {
		body = fromBase64(body)
	}
	return body
}

// statusIn looks where net/http keeps a trailer that was not announced, and then at the header or the announced trailer.
func statusIn(header http.Header) int {
	text := cmp.Or(first(header, http.TrailerPrefix+"Grpc-Status"), first(header, "Grpc-Status"))
	if text == "" {
		return 0
	}
	return statusOfNumber(text)
}

// ReadsBody reports whether Scan has anything to look for.
func (r *Response) ReadsBody() bool { return r != nil && r.lastFlag != 0 }

// Scan takes the next bytes of the body, and returns the status if the body has had it.
func (r *Response) Scan(body []byte) int {
	for len(body) > 0 && r.ReadsBody() {
		body = body[r.take(body):]
	}
	return r.inBody
}

// take deals with the first bytes of what is left of a write, and returns their number.
func (r *Response) take(body []byte) (n int) {
	switch {
	case r.skip > 0:
		n = min(r.skip, len(body))
		r.skip -= n
	case r.encoded != nil || r.isBase64 || len(r.frame) == 0 && body[0] == gzipStart:
		n = min(len(body), maxKept-len(r.encoded))
		r.encoded = append(r.encoded, body[:n]...)
		if len(r.encoded) == maxKept {
			r.lastFlag = 0
		}
	default:
		n = min(r.frameSize()-len(r.frame), len(body))
		r.frame = append(r.frame, body[:n]...)
		if len(r.frame) >= prefixSize {
			r.lookAtFrame()
		}
	}
	return n
}

// frameSize is that of the prefix, until the prefix is there to tell.
func (r *Response) frameSize() int {
	if len(r.frame) < prefixSize {
		return prefixSize
	}
	length := binary.BigEndian.Uint32(r.frame[1:])
	return prefixSize + int(min(length, math.MaxInt32-prefixSize))
}

func (r *Response) lookAtFrame() {
	flags := r.frame[0]
	switch {
	case flags&^compressed == 0: // a message
		r.skip = r.frameSize() - prefixSize
		r.frame = r.frame[:0]
	case flags&^compressed != r.lastFlag || r.frameSize() > maxKept:
		r.lastFlag = 0
	case len(r.frame) == r.frameSize():
		r.inBody = statusInFrame(flags, r.frame[prefixSize:])
		r.lastFlag = 0
	}
}

func statusInFrame(flags byte, payload []byte) int {
	if flags&compressed != 0 {
		payload = unzip(payload)
	}
	if flags&webTrailers != 0 {
		trailers, _ := textproto.NewReader(bufio.NewReader(bytes.NewReader(payload))).ReadMIMEHeader() // no empty line ends them
		return statusIn(http.Header(trailers))
	}
	var end endMessage
	if err := json.Unmarshal(payload, &end); err != nil {
		return 0
	}
	if end.Error == nil {
		return http.StatusOK
	}
	return statusOfName(end.Error.Code)
}
