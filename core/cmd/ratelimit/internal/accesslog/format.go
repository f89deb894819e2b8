package accesslog

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

// This file has the formats that a user describes.

var (
	errFields   = errors.New("its JSON is not a known server's; name its fields with --fields")
	errMismatch = errors.New("it does not match --log-format")
	errNotJSON  = errors.New("it is not the JSON object that --fields describes")
)

// Format says how to read a log. The zero value reads the known ones.
type Format struct {
	// parts are those of a log_format, after its opening text.
	opening string
	parts   []part
	// fields has each field's path in a JSON line.
	fields map[string]string
}

// part is a variable, as a field or else "", and the text that ends it.
type part struct {
	variable, field, until string
	// spaces is how many the value has.
	spaces int
}

// inner is the field that holds a whole line, which is read in its turn.
const inner = "line"

var (
	fieldNames = []string{"time", "ip", "forwarded", "user", "request", "method", "uri", "query", "status", inner}
	// variables are nginx's for these fields. Any other is skipped.
	variables = map[string]string{
		"time_local": "time", "time_iso8601": "time", "msec": "time", "remote_addr": "ip", "remote_user": "user",
		"http_x_forwarded_for": "forwarded", "proxy_add_x_forwarded_for": "forwarded", "request": "request", "request_method": "method",
		"request_uri": "uri", "uri": "path", "args": "query", "query_string": "query", "status": "status", "request_time": "took", "line": inner,
	}
	spacesIn        = map[string]int{"time_local": 1, "request": 2}
	variablePattern = regexp.MustCompile(`\$(?:\{(\w+)\}|(\w+))`)
	// A whole directive is a name, perhaps a way to escape, and pieces in quotes.
	directivePattern = regexp.MustCompile(`^(?:log_format\s+\S+\s+(?:escape=\w+\s+)?|')`)
	piecePattern     = regexp.MustCompile(`'[^']*'|"(?:[^"\\]|\\.)*"`)
	nginxEscapes     = strings.NewReplacer(`\t`, "\t", `\"`, `"`, "$uri$is_args$args", "$uri_and_args", "$uri$is_args$query_string", "$uri_and_args")
)

// NewFormat compiles nginx's log_format text, and the paths of a JSON log's fields. Either may be empty.
func NewFormat(logFormat string, fields map[string]string) (f Format, err error) {
	if len(fields) > 0 {
		if err := f.setFields(fields); err != nil {
			return f, err
		}
	}
	logFormat = strings.TrimSpace(logFormat)
	if logFormat == "" {
		return f, nil
	}
	if err := f.compile(logFormat); err != nil {
		return f, err
	}
	var named []string
	for _, p := range f.parts {
		named = append(named, p.field)
	}
	if f.fields != nil && !slices.Contains(named, inner) {
		return f, errors.New("--log-format and --fields both describe the line; give one, or put $line where the JSON is")
	}
	return f, missing("--log-format", named, "$time_local, $time_iso8601 or $msec", "$remote_addr", "$request, or $request_method and $request_uri", "$status")
}

func (f *Format) setFields(paths map[string]string) error {
	f.fields = map[string]string{}
	for name, path := range paths {
		name = strings.ToLower(strings.TrimSpace(name))
		if !slices.Contains(fieldNames, name) {
			return fmt.Errorf("--fields: unknown field %.80q; %s", name, spell.Fix(name, fieldNames))
		}
		f.fields[name] = strings.TrimSpace(path)
	}
	return missing("--fields", slices.Collect(maps.Keys(f.fields)), "time", "ip", "method and uri, or request", "status")
}

// missing returns an error if the named fields are too few for a replay. The last four
// arguments say how the flag spells each thing that is needed.
func missing(flag string, named []string, time, client, request, status string) error {
	has := func(field string) bool { return slices.Contains(named, field) }
	hasTarget := has("uri") || has("path") || has("path and query")
	hasRequest := has("request") || has("method") && hasTarget
	var lacks string
	switch {
	case has(inner):
		return nil
	case !has("time"):
		lacks = time
	case !has("ip") && !has("forwarded"):
		lacks = client
	case !hasRequest:
		lacks = request
	case !has("status"):
		lacks = status
	default:
		return nil
	}
	return fmt.Errorf("%s lacks %s; a replay needs a time, a client, a request and a status", flag, lacks)
}

// compile splits a log_format into its variables, each with the text that follows it.
func (f *Format) compile(text string) error {
	if directivePattern.MatchString(text) {
		pieces := piecePattern.FindAllString(text, -1)
		text = ""
		for _, piece := range pieces {
			text += piece[1 : len(piece)-1]
		}
	}
	text = nginxEscapes.Replace(text)
	between := variablePattern.Split(text, -1)
	f.opening = between[0]
	for i, match := range variablePattern.FindAllStringSubmatch(text, -1) {
		name := strings.ToLower(match[1] + match[2])
		p := part{variable: name, field: variables[name], until: between[i+1], spaces: spacesIn[name]}
		if name == "uri_and_args" {
			p.field = "path and query"
		}
		if last := len(f.parts) - 1; last >= 0 && f.parts[last].until == "" {
			if p.field+f.parts[last].field != "" {
				return fmt.Errorf("--log-format: nothing stands between $%s and $%s, so neither can be read; write one variable for both", f.parts[last].variable, name)
			}
			f.parts = f.parts[:last]
		}
		f.parts = append(f.parts, p)
	}
	if f.parts == nil {
		return errors.New("--log-format has no variable; put it in single quotes, so that the shell leaves each $ alone")
	}
	return nil
}

func (p *parser) parseByParts(line string, e *Entry) error {
	line, found := strings.CutPrefix(line, p.opening)
	var took time.Duration
	for i := 0; found && i < len(p.parts); i++ {
		var value string
		value, line, found = p.parts[i].cut(line)
		switch {
		case !found:
		case p.parts[i].field == inner:
			return p.parseInner(strings.TrimSpace(value), e)
		case p.parts[i].field == "took":
			seconds, _ := strconv.ParseFloat(value, 64)
			took = time.Duration(seconds * 1e9)
		case p.parts[i].variable == "time_local":
			p.setTime(e, commonTime, value)
		default:
			e.set(p.parts[i].field, unescape(value))
		}
	}
	if !found || line != "" {
		return errMismatch
	}
	if e.Time%1e6 == 0 { // the time is in whole seconds
		took = took.Truncate(time.Second)
	}
	e.began(took)
	return nil
}

// cut returns a variable's value. Some values have spaces of their own.
func (p *part) cut(line string) (value, rest string, found bool) {
	switch {
	case p.until == "":
		return line, "", true
	case p.until[0] == '"':
		value, _, found = cutQuoted(line)
		rest, closed := strings.CutPrefix(line[len(value):], p.until)
		return value, rest, found && closed
	}
	from := 0
	for range p.spaces {
		from += strings.IndexByte(line[from:], ' ') + 1
	}
	for {
		at := strings.Index(line[from:], p.until)
		if at < 0 {
			return "", "", false
		}
		value = line[:from+at]
		withinAList := p.until[0] == ' ' && strings.HasSuffix(value, ",") // as in X-Forwarded-For
		if !withinAList {
			return value, line[len(value)+len(p.until):], true
		}
		from += at + 1
	}
}

func (p *parser) parseByFields(line string, e *Entry) error {
	if !strings.HasPrefix(line, "{") || !strings.HasSuffix(line, "}") {
		return errNotJSON
	}
	for _, name := range fieldNames {
		path, named := p.fields[name]
		if !named {
			continue
		}
		value := gjson.Get(line, path)
		if !value.Exists() {
			value = gjson.Get(line, gjson.Escape(path)) // a name may have dots of its own
		}
		if name == inner {
			return p.parseKnown(strings.TrimSpace(value.Str), e)
		}
		e.set(name, listOf(value))
	}
	return nil
}

func (e *Entry) set(field, value string) {
	value = present(value)
	switch field {
	case "time":
		e.Time = timeOf(value)
	case "ip":
		e.Peer = value
	case "forwarded":
		e.Forwarded = value
	case "user":
		e.User = value
	case "request":
		e.setRequest(value)
	case "method":
		e.Method = value
	case "uri":
		e.setTarget(value)
	case "path": // decoded already
		e.Path = cmp.Or(e.Path, value)
	case "path and query":
		e.Path, e.Query, _ = strings.Cut(value, "?")
	case "query":
		e.Query = strings.TrimPrefix(value, "?")
	case "status":
		e.Status = statusOf(value)
	}
}
