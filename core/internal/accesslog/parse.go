// Package accesslog reads web servers' access logs as a stream of requests in
// the order of time.
package accesslog

import (
	"cmp"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// Formats names what can be read, for messages.
const Formats = "nginx's and Apache's common and combined formats, and Caddy's JSON lines"

// Times outside 1971 to 2150 are damage, and beyond what the algorithms support.
const earliest, latest = 365 * 86400e6, 180 * 365 * 86400e6

// Entry is one request.
type Entry struct {
	// Time is in microseconds since the Unix epoch.
	Time int64
	// Peer is an address. Forwarded is X-Forwarded-For, where it was logged.
	Peer, Forwarded string
	User            string
	// Path is decoded; RawPath and Query are as in url.URL.
	Method, Path, RawPath, Query string
	Status                       int
}

// parser remembers the last timestamp, which the next line usually repeats.
type parser struct {
	stamp string
	time  int64
}

func (p *parser) parse(line string, e *Entry) bool {
	*e = Entry{}
	var ok bool
	if strings.HasPrefix(line, "{") {
		ok = parseCaddy(line, e)
	} else {
		ok = p.parseCommon(line, e)
	}
	return ok && e.Method != "" && e.Status >= 100 && e.Status <= 999 && e.Time > earliest && e.Time < latest
}

// parseCommon reads: [vhost] peer ident user [time] "request" status size
// ["referer" "agent" ["forwarded"]]
func (p *parser) parseCommon(line string, e *Entry) bool {
	// A client chooses its user name, but cannot get a bare quote into it.
	head, rest, found := strings.Cut(line, `] "`)
	open := strings.LastIndex(head, " [")
	if !found || open < 0 || !p.parseTime(head[open+2:]) {
		return false
	}
	e.Time = p.time
	e.Peer, head, _ = strings.Cut(head[:open], " ")
	if !isAddress(e.Peer) {
		if e.Peer, head, _ = strings.Cut(head, " "); !isAddress(e.Peer) {
			return false
		}
	}
	if _, user, _ := strings.Cut(head, " "); user != "-" && user != `""` {
		e.User = unescape(user)
	}

	request, rest := cutQuoted(rest)
	status, rest, _ := strings.Cut(strings.TrimLeft(rest, " "), " ")
	e.Status, _ = strconv.Atoi(status)
	var field string
	for range 3 {
		_, rest, _ = strings.Cut(rest, `"`)
		field, rest = cutQuoted(rest)
	}
	if field != "-" {
		e.Forwarded = field
	}
	e.Method, request, _ = strings.Cut(request, " ")
	target, _, _ := strings.Cut(request, " ")
	return e.setTarget(unescape(target))
}

func (p *parser) parseTime(stamp string) bool {
	if stamp != p.stamp || p.time == 0 {
		t, err := time.Parse("2/Jan/2006:15:04:05 -0700", stamp)
		if err != nil {
			return false
		}
		p.stamp, p.time = stamp, t.UnixMicro()
	}
	return true
}

func isAddress(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil || text == "unix:"
}

// cutQuoted cuts at the first quote that is not escaped.
func cutQuoted(text string) (field, rest string) {
	for from := 0; ; {
		at := strings.IndexByte(text[from:], '"')
		if at < 0 {
			return "", ""
		}
		field = text[:from+at]
		if slashes := len(field) - len(strings.TrimRight(field, `\`)); slashes%2 == 0 {
			return field, text[len(field)+1:]
		}
		from += at + 1
	}
}

// unescape undoes \" and \xHH, which both servers write as Go does.
func unescape(text string) string {
	if strings.Contains(text, `\`) {
		if plain, err := strconv.Unquote(`"` + text + `"`); err == nil {
			return plain
		}
	}
	return text
}

func (e *Entry) setTarget(target string) bool {
	e.Path, e.Query, _ = strings.Cut(target, "?")
	if strings.HasPrefix(e.Path, "/") && !strings.Contains(e.Path, "%") {
		return true
	}
	u, err := url.ParseRequestURI(target)
	if err == nil {
		e.Path, e.RawPath = u.Path, u.RawPath
	}
	return err == nil
}

func parseCaddy(line string, e *Entry) (ok bool) {
	var took float64
	gjson.Parse(line).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "ts":
			e.Time = caddyTime(value)
		case "duration":
			took = value.Num
		case "user_id":
			e.User = value.Str
		case "status":
			e.Status = int(value.Num)
		case "request":
			ok = parseCaddyRequest(value, e)
		}
		return true
	})
	if took < time.Hour.Seconds() { // a larger number is in another unit
		e.Time -= int64(took * 1e6) // the line is stamped when the request ends
	}
	return ok && strings.HasSuffix(line, "}")
}

func parseCaddyRequest(request gjson.Result, e *Entry) (ok bool) {
	request.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "client_ip": // it sees through Caddy's own trusted proxies
			e.Peer = value.Str
		case "remote_ip":
			e.Peer = cmp.Or(e.Peer, value.Str)
		case "remote_addr":
			if peer, err := netip.ParseAddrPort(value.Str); err == nil {
				e.Peer = peer.Addr().String()
			}
		case "method":
			e.Method = value.Str
		case "uri":
			ok = e.setTarget(value.Str)
		}
		return !ok || e.Method == "" || e.Peer == "" // the request's headers follow
	})
	return ok && isAddress(e.Peer)
}

// caddyTime reads seconds, milliseconds or nanoseconds, or ISO 8601.
func caddyTime(ts gjson.Result) int64 {
	switch {
	case ts.Type == gjson.String:
		t, err := time.Parse(time.RFC3339, ts.Str)
		if err != nil {
			t, _ = time.Parse("2006-01-02T15:04:05Z0700", ts.Str)
		}
		return t.UnixMicro()
	case ts.Num > 1e17:
		return int64(ts.Num / 1e3)
	case ts.Num > 1e11:
		return int64(ts.Num * 1e3)
	default:
		return int64(ts.Num * 1e6)
	}
}
