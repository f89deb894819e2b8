// Package accesslog reads web servers' access logs as a stream of requests in
// the order of time. It guesses at no field: a line that it does not understand
// is unreadable, with a reason.
package accesslog

import (
	"cmp"
	"errors"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Formats names what can be read, for messages.
const Formats = "those of nginx, Apache, Caddy, Traefik, Gin and Echo; describe any other with --log-format or --fields"

// Times outside 1971 to 2150 are damage, and beyond what the algorithms support.
const earliest, latest = 365 * 86400e6, 180 * 365 * 86400e6

// Why a line is unreadable.
var (
	errFormat  = errors.New("it is in no known format")
	errCut     = errors.New("it is cut short")
	errTooLong = errors.New("it is longer than 1 MiB")
	errTime    = errors.New("its time is missing, or not one that can be read")
	errClient  = errors.New("its client is missing, or neither an address nor a host's name")
	errRequest = errors.New("its request is not a method and a path")
	errStatus  = errors.New("its status is not 0, or a number from 100 to 999")
	// errNoRequest is for a line that is understood, and is about something else.
	errNoRequest = errors.New("it is no request")
)

// Entry is one request.
type Entry struct {
	// Time is in microseconds since the Unix epoch.
	Time int64
	// Peer is an address, or with Named a host's name. Forwarded is X-Forwarded-For, where it was logged.
	Peer, Forwarded string
	User            string
	// Path is decoded; RawPath and Query are as in url.URL.
	Method, Path, RawPath, Query string
	// Status is zero where the server has seen none: the client hung up, or the connection was upgraded.
	Status int
	// Zoneless says that the time has no zone, and was read as UTC.
	Named, Zoneless bool
}

// noStatus stands for one that is missing or cannot be read.
const noStatus = -1

func statusOf(text string) int {
	status, err := strconv.Atoi(text)
	if err != nil {
		return noStatus
	}
	return status
}

// parser remembers the last timestamp, which the next line usually repeats.
type parser struct {
	Format
	stamp string
	time  int64
}

func (p *parser) parse(line string, e *Entry) (err error) {
	*e = Entry{Status: noStatus}
	if p.parts != nil {
		err = p.parseByParts(line, e)
	} else {
		err = p.parseInner(line, e)
	}
	switch {
	case err != nil:
		return err
	case e.Time < earliest || e.Time > latest:
		return errTime
	case !e.checkPeer():
		return errClient
	case e.Method == "" || e.Method == "-" || e.Path == "":
		return errRequest
	case e.Status != 0 && (e.Status < 100 || e.Status > 999):
		return errStatus
	}
	return nil
}

// parseInner reads a line without its container's prefix.
func (p *parser) parseInner(line string, e *Entry) error {
	if p.fields != nil {
		return p.parseByFields(line, e)
	}
	return p.parseKnown(line, e)
}

func (p *parser) parseKnown(line string, e *Entry) error {
	switch {
	case strings.HasPrefix(line, "{"):
		return parseJSON(line, e)
	case strings.HasPrefix(line, "[GIN] "):
		return p.parseGin(line, e)
	case line == "", isGinsOther(line):
		return errNoRequest
	case strings.HasPrefix(line, "time="), startsWithDate(line):
		return p.parseSlog(line, e)
	default:
		return p.parseCommon(line, e)
	}
}

// startsWithDate recognises package log's, as in 2027/01/31 09:00:00.
func startsWithDate(line string) bool { return len(line) > 20 && line[4] == '/' && line[7] == '/' }

// isGinsOther recognises what else Gin writes: at start-up, and the errors of a request.
func isGinsOther(line string) bool {
	for _, start := range [...]string{"[GIN-debug]", "Error #", "Please check https://", "- using "} {
		if strings.HasPrefix(line, start) {
			return true
		}
	}
	return false
}

// setTime leaves it at zero if it cannot be read.
func (p *parser) setTime(e *Entry, layout, stamp string) {
	if stamp != p.stamp {
		t, _ := time.Parse(layout, stamp)
		p.stamp = stamp
		p.time = t.UnixMicro()
	}
	e.Time = p.time
}

const commonTime = "2/Jan/2006:15:04:05 -0700"

// timeOf reads ISO 8601 with a zone, the common format's time, or a number since the
// epoch. Within the years allowed, no number fits two units.
func timeOf(text string) int64 {
	if strings.Contains(text, ":") {
		for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700", commonTime} {
			if t, err := time.Parse(layout, text); err == nil {
				return t.UnixMicro()
			}
		}
		return 0
	}
	n, _ := strconv.ParseFloat(text, 64)
	for _, micros := range []float64{n * 1e6, n * 1e3, n, n / 1e3} {
		if micros > earliest && micros < latest {
			return int64(micros)
		}
	}
	return 0
}

// began moves the time of a line that was stamped when its request ended.
func (e *Entry) began(ago time.Duration) {
	if ago > 0 && ago < time.Hour { // a larger number is in another unit
		e.Time -= ago.Microseconds()
	}
}

// checkPeer splits a list of hops, of which the last is the peer, and drops a port.
func (e *Entry) checkPeer() bool {
	if e.Peer == "" {
		e.Peer = e.Forwarded
		e.Forwarded = ""
	}
	if i := strings.LastIndexByte(e.Peer, ','); i >= 0 {
		e.Forwarded = e.Peer[:i]
		e.Peer = strings.TrimSpace(e.Peer[i+1:])
	}
	if isAddress(e.Peer) {
		return true
	}
	if peer, err := netip.ParseAddrPort(e.Peer); err == nil {
		e.Peer = peer.Addr().String()
		return true
	}
	if addr, found := cutBarePort(e.Peer); found {
		e.Peer = addr
		return true
	}
	e.Named = true
	return hostName.MatchString(e.Peer)
}

// cutBarePort reads an IPv6 address that has a port and no brackets, as AWS's balancers write it.
// A short address with a short port is itself an address, but then of the same /64.
func cutBarePort(text string) (addr string, found bool) {
	i := strings.LastIndexByte(text, ':')
	if i < 0 {
		return "", false
	}
	_, err := strconv.ParseUint(text[i+1:], 10, 16)
	return text[:i], err == nil && isAddress(text[:i])
}

var hostName = regexp.MustCompile(`^(?i:localhost|([a-z0-9_-]+\.)+[a-z][a-z0-9-]*)$`)

func isAddress(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil || text == "unix:"
}

// present returns "" for the ways in which a log says that it has no value.
func present(text string) string {
	if text == "-" || text == `""` {
		return ""
	}
	return text
}

// cutQuoted cuts at the first quote that is not escaped.
func cutQuoted(text string) (field, rest string, found bool) {
	for from := 0; ; {
		at := strings.IndexByte(text[from:], '"')
		if at < 0 {
			return "", "", false
		}
		field = text[:from+at]
		if slashes := len(field) - len(strings.TrimRight(field, `\`)); slashes%2 == 0 {
			return field, text[len(field)+1:], true
		}
		from += at + 1
	}
}

// unescape undoes \" and \xHH, which servers write as Go does.
func unescape(text string) string {
	if strings.Contains(text, `\`) {
		if plain, err := strconv.Unquote(`"` + text + `"`); err == nil {
			return plain
		}
	}
	return text
}

// setRequest reads "GET /path HTTP/1.1".
func (e *Entry) setRequest(request string) {
	e.Method, request, _ = strings.Cut(request, " ")
	target, _, _ := strings.Cut(request, " ")
	e.setTarget(target)
}

// setTarget leaves Path empty if it cannot be read.
func (e *Entry) setTarget(target string) {
	e.Path, e.Query, _ = strings.Cut(target, "?")
	if strings.HasPrefix(e.Path, "/") && !strings.Contains(e.Path, "%") {
		return
	}
	e.Path = ""
	if u, err := url.ParseRequestURI(target); err == nil {
		e.Path = cmp.Or(u.Path, "/")
		e.RawPath = u.RawPath
	}
}
