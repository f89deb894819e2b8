// Package route reads route patterns and finds the rules that match a request.
package route

import (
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
	// Verb, if not empty, follows the last segment and a colon. That segment is then a parameter.
	Verb string
	// spelled is Segments as the router spells them, or nil if that makes no difference. It is
	// part of the stored names of the route's counters.
	spelled []Segment
}

// Parse reads the path of a pattern in the syntax of Gin, Echo, chi or net/http.
func Parse(method Method, path string) Pattern {
	p := parseEscaped(method, path)
	last := lastSegment(path)
	hasChiVerb := p.Verb != "" && strings.HasPrefix(last, "{")
	if !hasChiVerb && !strings.Contains(path, "%") {
		return p
	}
	p.spelled = slices.Clone(p.Segments)
	if hasChiVerb { // its counters are stored under the segment's whole text
		p.spelled[len(p.spelled)-1] = Segment{Text: last}
	}
	for i, s := range p.Segments {
		if text, err := url.PathUnescape(keepSlashes.Replace(s.Text)); err == nil && !s.Param {
			p.Segments[i].Text = text
		}
	}
	return p
}

func parseEscaped(method Method, path string) Pattern {
	p := Pattern{Method: method, Slash: strings.HasSuffix(path, "/")}
	for rest := trimSlash(path); rest != ""; {
		var text, verb string
		text, rest = cut(rest)
		if rest == "" {
			text, verb = cutVerb(text)
		}
		braced := isBraced(text)
		switch {
		case text == "{$}":
			continue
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
		p.Verb = verb
	}
	return p
}

func isBraced(text string) bool { return strings.HasPrefix(text, "{") && strings.HasSuffix(text, "}") }

// Canonical returns the pattern without its router's spelling, as two spellings of a rule are one rule.
func (p Pattern) Canonical() Pattern {
	p.spelled = nil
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
	if p.spelled != nil {
		p.Segments = p.spelled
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
	switch {
	case p.Prefix:
		b.WriteString("/*")
	case len(p.Segments) == 0:
		b.WriteString("/")
	case p.Verb != "" && p.endsInParameter():
		b.WriteString(":" + p.Verb)
	}
	return b.String()
}

// Lower returns the pattern in lower case.
func (p Pattern) Lower() Pattern {
	p.Verb = strings.ToLower(p.Verb)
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
	case p.Verb != "" && !route.mayEndIn(p.Verb):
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
