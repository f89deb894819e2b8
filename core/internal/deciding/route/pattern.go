// Package route reads route patterns and finds the rules that match a request.
package route

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// methods are the methods that a rule can name. HEAD counts as GET.
var methods = [...]string{
	"GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE", "QUERY", "PURGE",
	"PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH",
}

// Method is one of a fixed set, so that a client cannot invent more.
type Method uint8

// The two methods that are not in the list, and the number of all.
const (
	OtherMethod = Method(len(methods) + iota) // every unknown method of a request
	AnyMethod                                 // a pattern that names none
	Methods
)

// MethodOf returns the Method that a request counts as.
func MethodOf(name string) Method {
	i := slices.Index(methods[:], name)
	if i < 0 {
		i = slices.IndexFunc(methods[:], func(m string) bool { return strings.EqualFold(m, name) })
	}
	switch {
	case i >= 0:
		return Method(i)
	case strings.EqualFold(name, "HEAD"):
		return MethodOf("GET")
	default:
		return OtherMethod
	}
}

// Segment is the text between two slashes: a literal, or a parameter's name.
type Segment struct {
	Text  string
	Param bool
}

// Pattern is a rule's or a router's description of paths. A trailing slash is
// not significant.
type Pattern struct {
	Method   Method
	Segments []Segment
	// Prefix says that the pattern also covers everything below it.
	Prefix bool
	// Slash says that it was written with a final slash, which to a ServeMux means Prefix.
	Slash bool
	// escaped is Segments as the router spells them, if it has percent escapes.
	escaped []Segment
}

const maxSegments = 64

// ParseRule reads a rule such as "GET /users/{id}" or "/admin/*".
func ParseRule(text string) (Pattern, error) {
	method := AnyMethod
	fields := strings.Fields(text)
	if len(fields) == 2 && !strings.HasPrefix(fields[0], "/") {
		if strings.EqualFold(fields[0], "HEAD") {
			return Pattern{}, fmt.Errorf("HEAD follows GET and shares its counters; write GET %s", fields[1])
		}
		method = MethodOf(fields[0])
		if method == OtherMethod {
			return Pattern{}, fmt.Errorf("%.80q is not a method; use one of %s, or none", fields[0], strings.Join(methods[:], ", "))
		}
		fields = fields[1:]
	}
	if len(fields) != 1 || !strings.HasPrefix(fields[0], "/") {
		return Pattern{}, fmt.Errorf("%.80q is not a route; write a path with one method or none, as in GET /users/{id}", text)
	}
	p := Parse(method, fields[0])
	p.escaped = nil // two spellings of a rule are one rule
	return p, checkRule(p, fields[0])
}

// checkRule refuses what a router's pattern may have, and a rule may not.
func checkRule(p Pattern, path string) error {
	_, badEscape := url.PathUnescape(path)
	switch {
	case len(p.Segments) > maxSegments:
		return fmt.Errorf("the path is too deep; use at most %d segments", maxSegments)
	case strings.ContainsAny(path, "?#"):
		return fmt.Errorf("%.80q has a query or a fragment; rules match the path alone", path)
	case badEscape != nil:
		return fmt.Errorf("%.80q has a %% that starts no escape; write it as %%25", path)
	case p.Prefix && !endsInWildcard(path, len(p.Segments)):
		return fmt.Errorf("%.80q has a misplaced *; put it alone at the end, as in /admin/*, and use {name} for one segment", path)
	}
	for _, s := range p.Segments {
		cleanedAway := s.Text == "" || s.Text == "." || s.Text == ".."
		if !s.Param && (cleanedAway || strings.ContainsAny(s.Text, "{}")) {
			return fmt.Errorf("%.80q has the segment %.80q; write a name, {name} or :name between slashes", path, s.Text)
		}
	}
	return nil
}

// endsInWildcard reports whether the segments of a prefix are followed by just one
// more, which is *, Gin's *name or ServeMux's {name...}.
func endsInWildcard(path string, segments int) bool {
	if strings.Count(path, "/") != segments+1 {
		return false
	}
	last := path[strings.LastIndexByte(path, '/')+1:]
	name, starred := strings.CutPrefix(last, "*")
	return strings.HasPrefix(last, "{") || starred && !strings.ContainsAny(name, ".*")
}

// Parse reads the path of a pattern in the syntax of Gin, Echo, chi or net/http.
func Parse(method Method, path string) Pattern {
	p := parseEscaped(method, path)
	if strings.Contains(path, "%") {
		p.escaped = slices.Clone(p.Segments)
		for i, s := range p.Segments {
			if text, err := url.PathUnescape(keepSlashes.Replace(s.Text)); err == nil && !s.Param {
				p.Segments[i].Text = text
			}
		}
	}
	return p
}

func parseEscaped(method Method, path string) Pattern {
	p := Pattern{Method: method, Slash: strings.HasSuffix(path, "/")}
	for rest := trimSlash(path); rest != ""; {
		var text string
		text, rest = cut(rest)
		braced := strings.HasPrefix(text, "{") && strings.HasSuffix(text, "}")
		switch {
		case text == "{$}":
		case braced && strings.HasSuffix(text, "...}"), !braced && strings.Contains(text, "*"):
			p.Prefix = true
			return p
		case braced:
			name, _, _ := strings.Cut(text[1:len(text)-1], ":") // chi adds a regular expression
			p.Segments = append(p.Segments, Segment{Text: name, Param: true})
		case strings.HasPrefix(text, ":"):
			p.Segments = append(p.Segments, Segment{Text: text[1:], Param: true})
		default:
			p.Segments = append(p.Segments, Segment{Text: strings.ReplaceAll(text, `\:`, ":")})
		}
	}
	return p
}

// String spells the pattern in the syntax of rules.
func (p Pattern) String() string { return p.spell(true) }

// Shape is String without the names of parameters: equal for patterns that match
// the same requests.
func (p Pattern) Shape() string { return p.spell(false) }

func (p Pattern) spell(names bool) string {
	var b strings.Builder
	if p.Method == OtherMethod {
		b.WriteString("OTHER ")
	} else if p.Method != AnyMethod {
		b.WriteString(methods[p.Method] + " ")
	}
	if p.escaped != nil {
		p.Segments = p.escaped
	}
	for _, s := range p.Segments {
		switch {
		case !s.Param:
			b.WriteString("/" + s.Text)
		case names:
			b.WriteString("/{" + s.Text + "}")
		default:
			b.WriteString("/{}")
		}
	}
	if p.Prefix {
		b.WriteString("/*")
	} else if len(p.Segments) == 0 {
		b.WriteString("/")
	}
	return b.String()
}

// Lower returns the pattern in lower case.
func (p Pattern) Lower() Pattern {
	p.Segments = slices.Clone(p.Segments)
	for i := range p.Segments {
		p.Segments[i].Text = strings.ToLower(p.Segments[i].Text)
	}
	return p
}

// NamesSubtree reports whether rule p is a ServeMux's spelling of a catch-all route.
func (p Pattern) NamesSubtree(route Pattern) bool {
	endsWhereItBegins := route.Prefix && len(p.Segments) == len(route.Segments)
	return p.Slash && !p.Prefix && endsWhereItBegins && p.Reaches(route)
}

// Position returns the index of the parameter with this name, or -1.
func (p Pattern) Position(name string) int {
	return slices.Index(p.Segments, Segment{Text: name, Param: true})
}

// Reaches reports whether rule p can apply to a request that the router gives
// to the route.
func (p Pattern) Reaches(route Pattern) bool {
	bothNameAMethod := p.Method != AnyMethod && route.Method != AnyMethod
	switch {
	case bothNameAMethod && p.Method != route.Method:
		return false
	case len(p.Segments) > len(route.Segments) && !route.Prefix:
		return false
	case len(p.Segments) < len(route.Segments) && !p.Prefix:
		return false
	}
	for i := range min(len(p.Segments), len(route.Segments)) {
		ofRule, ofRoute := p.Segments[i], route.Segments[i]
		// Below a catch-all, rules see the path, so a literal can match a parameter.
		seesValue := ofRoute.Param && route.Prefix
		if !ofRule.Param && ofRule != ofRoute && !seesValue {
			return false
		}
	}
	return true
}

// trimSlash gives a path the form that cut needs: empty, or with a leading
// slash and without a trailing one.
func trimSlash(path string) string {
	if !strings.HasPrefix(path, "/") {
		path = "/" + path
	}
	return strings.TrimSuffix(path, "/")
}

// cut splits "/a/b" into "a" and "/b".
func cut(path string) (segment, rest string) {
	if i := strings.IndexByte(path[1:], '/'); i >= 0 {
		return path[1 : i+1], path[i+1:]
	}
	return path[1:], ""
}
