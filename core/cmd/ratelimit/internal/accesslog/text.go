package accesslog

import (
	"strconv"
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
	if p.setTime(e, commonTime, head[open+2:]); !e.setWho(head[:open]) {
		return errFormat
	}
	request, rest, found := cutQuoted(rest)
	if !found {
		return errCut
	}
	e.setRequest(unescape(request))
	status, rest, _ := strings.Cut(strings.TrimLeft(rest, " "), " ")
	e.Status, _ = strconv.Atoi(status)

	_, rest, _ = strings.Cut(rest, " ")
	var field string
	for i := 0; i < 3 && found; i++ {
		if rest, found = strings.CutPrefix(strings.TrimPrefix(rest, " "), `"`); found {
			field, rest, found = cutQuoted(rest)
		}
	}
	if found && field != "-" && isAddress(strings.TrimSpace(field[strings.LastIndexByte(field, ',')+1:])) {
		e.Forwarded = field
	}
	return nil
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
	e.Peer, e.User = client, unescape(present(user))
	return strings.Count(client, " ") == strings.Count(client, ", ")
}

// parseGin reads: [GIN] time | status | latency | client | method "path"
func (p *parser) parseGin(line string, e *Entry) error {
	head, target, found := strings.Cut(line[len("[GIN] "):], ` "`)
	for { // colours
		start := strings.IndexByte(head, '\x1b')
		if start < 0 {
			break
		}
		_, after, _ := strings.Cut(head[start:], "m")
		head = head[:start] + after
	}
	var fields [5]string
	if !found || strings.Count(head, "|") != len(fields)-1 {
		return errFormat
	}
	for i := range fields {
		fields[i], head, _ = strings.Cut(head, "|")
		fields[i] = strings.TrimSpace(fields[i])
	}
	if target, _, found = cutQuoted(target); !found {
		return errCut
	}
	p.setTime(e, "2006/01/02 - 15:04:05", fields[0])
	took, _ := time.ParseDuration(fields[2])
	e.began(took.Truncate(time.Second)) // the time is in whole seconds
	e.Status, _ = strconv.Atoi(fields[1])
	e.Peer, e.Method, e.Zoneless = fields[3], fields[4], true
	if e.Path, e.Query, _ = strings.Cut(unescape(target), "?"); !strings.HasPrefix(e.Path, "/") { // Gin has decoded it
		return errRequest
	}
	return nil
}

// parseSlog reads Echo's RequestLogger through slog's default or text handler.
func (p *parser) parseSlog(line string, e *Entry) error {
	if !strings.HasPrefix(line, "time=") {
		stamp := line[:len("2006/01/02 15:04:05")]
		p.setTime(e, "2006/01/02 15:04:05", stamp)
		line, e.Zoneless = line[len(stamp):], true
	}
	var took time.Duration
	var isRequest bool
	for line != "" {
		name, rest, _ := strings.Cut(line, "=")
		var value string
		if quoted, ok := strings.CutPrefix(rest, `"`); !ok {
			value, line, _ = strings.Cut(rest, " ")
		} else if value, line, ok = cutQuoted(quoted); !ok {
			return errCut
		}
		switch value = unescape(value); name[strings.LastIndexByte(name, ' ')+1:] {
		case "time":
			e.Time = timeOf(value)
		case "method":
			e.Method, isRequest = value, true
		case "uri":
			e.setTarget(value)
		case "status":
			e.Status, _ = strconv.Atoi(value)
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
