package accesslog

import (
	"strings"
	"time"
)

// This file has the known formats that are text.

// parseCommon reads nginx's, Apache's and Traefik's:
// [vhost] client ident user [time] "request" status size ["referer" "agent" ["forwarded"]]
func (p *parser) parseCommon(line string, e *Entry) error {
	// A client chooses its user name, but cannot get a bare quote into it.
	head, rest, found := strings.Cut(line, `] "`)
	open := strings.LastIndex(head, " [")
	if !found || open < 0 {
		return errFormat
	}
	p.setTime(e, commonTime, head[open+2:])
	if !e.setWho(head[:open]) {
		return errFormat
	}
	request, rest, found := cutQuoted(rest)
	if !found {
		return errCut
	}
	e.setRequest(unescape(request))
	status, rest, _ := strings.Cut(strings.TrimLeft(rest, " "), " ")
	e.Status = statusOf(status)

	_, rest, _ = strings.Cut(rest, " ") // the size
	e.Forwarded = forwardedIn(rest)
	return nil
}

// forwardedIn returns the third of some quoted fields, if it ends in an address.
func forwardedIn(rest string) (field string) {
	for range 3 {
		quoted, found := strings.CutPrefix(strings.TrimPrefix(rest, " "), `"`)
		if found {
			field, rest, found = cutQuoted(quoted)
		}
		if !found {
			return ""
		}
	}
	lastHop := field[strings.LastIndexByte(field, ',')+1:]
	if field == "-" || !isAddress(strings.TrimSpace(lastHop)) {
		return ""
	}
	return field
}

// setWho reads what comes before the time. The client may be a list of hops.
func (e *Entry) setWho(text string) bool {
	client, user, found := strings.Cut(text, " - ")
	if !found { // the ident is not the usual dash
		fields := strings.Split(text, " ")
		if len(fields) != 3 || !isAddress(fields[0]) {
			return false
		}
		client, user = fields[0], fields[2]
	}
	if vhost, rest, found := strings.Cut(client, " "); found && !strings.HasSuffix(vhost, ",") {
		client = rest
	}
	e.Peer = client
	e.User = unescape(present(user))
	return strings.Count(client, " ") == strings.Count(client, ", ")
}

// parseGin reads: [GIN] time | status | latency | client | method "path"
func (p *parser) parseGin(line string, e *Entry) error {
	head, target, found := strings.Cut(line[len("[GIN] "):], ` "`)
	head = withoutColours(head)
	var fields [5]string
	if !found || strings.Count(head, "|") != len(fields)-1 {
		return errFormat
	}
	for i := range fields {
		fields[i], head, _ = strings.Cut(head, "|")
		fields[i] = strings.TrimSpace(fields[i])
	}
	target, _, found = cutQuoted(target)
	if !found {
		return errCut
	}
	p.setTime(e, "2006/01/02 - 15:04:05", fields[0])
	took, _ := time.ParseDuration(fields[2])
	e.began(took.Truncate(time.Second)) // the time is in whole seconds
	e.Status = statusOf(fields[1])
	e.Zoneless = true
	e.Peer = fields[3]
	e.Method = fields[4]
	e.Path, e.Query, _ = strings.Cut(unescape(target), "?") // Gin has decoded it
	if !strings.HasPrefix(e.Path, "/") {
		return errRequest
	}
	return nil
}

// withoutColours removes a terminal's escape sequences.
func withoutColours(text string) string {
	for {
		before, sequence, found := strings.Cut(text, "\x1b")
		if !found {
			return text
		}
		_, after, _ := strings.Cut(sequence, "m")
		text = before + after
	}
}

// parseSlog reads Echo's RequestLogger through slog's default or text handler.
func (p *parser) parseSlog(line string, e *Entry) error {
	if !strings.HasPrefix(line, "time=") {
		stamp := line[:len("2006/01/02 15:04:05")]
		p.setTime(e, "2006/01/02 15:04:05", stamp)
		e.Zoneless = true
		line = line[len(stamp):]
	}
	var took time.Duration
	var isRequest bool
	for line != "" {
		name, value, rest, whole := cutAttribute(line)
		if !whole {
			return errCut
		}
		line = rest
		switch name {
		case "time":
			e.Time = timeOf(value)
		case "method":
			e.Method = value
			isRequest = true
		case "uri":
			e.setTarget(value)
		case "status":
			e.Status = statusOf(value)
		case "latency":
			took, _ = time.ParseDuration(value)
		case "remote_ip":
			e.Peer = value
		}
	}
	if !isRequest {
		return errFormat
	}
	if e.Zoneless {
		took = took.Truncate(time.Second)
	}
	e.began(took)
	return nil
}

// cutAttribute cuts the first name=value off a line, and skips any words before it.
func cutAttribute(line string) (name, value, rest string, whole bool) {
	words, rest, _ := strings.Cut(line, "=")
	name = words[strings.LastIndexByte(words, ' ')+1:]
	if quoted, ok := strings.CutPrefix(rest, `"`); ok {
		value, rest, whole = cutQuoted(quoted)
		return name, unescape(value), rest, whole
	}
	value, rest, _ = strings.Cut(rest, " ")
	return name, unescape(value), rest, true
}
