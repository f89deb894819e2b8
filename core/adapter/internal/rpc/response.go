package rpc

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"io"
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

	// maxLastFrame bounds what is kept of a response.
	maxLastFrame = 64 << 10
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
	// inBody is the status from the last frame.
	inBody int
}

// ResponseOf returns nil unless the headers of a 200 show that the status is elsewhere.
func ResponseOf(header http.Header) *Response {
	switch protocol, mediaType := contentOf(header); {
	case protocol == ConnectStream:
		return &Response{header: header, lastFlag: endOfStream}
	case protocol == GRPCWeb && !isBase64(mediaType):
		return &Response{header: header, lastFlag: webTrailers}
	case protocol != None || statusIn(header) != 0 || slices.ContainsFunc(header["Trailer"], announcesStatus):
		return &Response{header: header}
	default:
		return nil
	}
}

func isBase64(mediaType string) bool {
	return strings.HasPrefix(mediaType, "application/grpc-web-text")
}

func announcesStatus(trailers string) bool {
	return strings.Contains(strings.ToLower(trailers), "grpc-status")
}

// Status returns the call's, once its handler has returned.
func (r *Response) Status() int { return cmp.Or(r.inBody, statusIn(r.header)) }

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
		if r.skip > 0 {
			n := min(r.skip, len(body))
			r.skip -= n
			body = body[n:]
			continue
		}
		n := min(r.frameSize()-len(r.frame), len(body))
		r.frame = append(r.frame, body[:n]...)
		body = body[n:]
		if len(r.frame) >= prefixSize {
			r.lookAtFrame()
		}
	}
	return r.inBody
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
	case flags&^compressed != r.lastFlag || r.frameSize() > maxLastFrame:
		r.lastFlag = 0
	case len(r.frame) == r.frameSize():
		r.inBody = statusInFrame(flags, r.frame[prefixSize:])
		r.lastFlag = 0
	}
}

func statusInFrame(flags byte, payload []byte) int {
	var text io.Reader = bytes.NewReader(payload)
	if flags&compressed != 0 {
		unzipped, err := gzip.NewReader(text)
		if err != nil { // the server has another compression too
			return 0
		}
		text = io.LimitReader(unzipped, maxLastFrame)
	}
	if flags&webTrailers != 0 {
		trailers, _ := textproto.NewReader(bufio.NewReader(text)).ReadMIMEHeader() // no empty line ends them
		return statusIn(http.Header(trailers))
	}
	var end endMessage
	if err := json.NewDecoder(text).Decode(&end); err != nil {
		return 0
	}
	if end.Error == nil {
		return http.StatusOK
	}
	return statusOfName(end.Error.Code)
}
