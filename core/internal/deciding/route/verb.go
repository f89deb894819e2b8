package route

import (
	"net/url"
	"regexp"
	"strings"
)

// A verb is the text after the last colon of a path's last segment, as in /models/large:countTokens.
// APIs in Google's style tell their routes apart by it.

// parameterWithVerb matches {name}:verb, :name:verb and Echo's :name\:verb.
var parameterWithVerb = regexp.MustCompile(`^(\{.*\}|:[^:\\]+)\\?:([\pL\pN_-]+)$`)

// cutVerb splits a pattern's last segment into a parameter and its verb, if it has those.
func cutVerb(segment string) (stem, verb string) {
	if strings.LastIndexByte(segment, ':') <= 0 { // a Take parses its endpoint each time, and few have a verb
		return segment, ""
	}
	if parts := parameterWithVerb.FindStringSubmatch(segment); parts != nil {
		return parts[1], parts[2]
	}
	return segment, ""
}

// VerbOf returns a path's verb, or "".
func VerbOf(path string) string {
	segment := lastSegment(path)
	if colon := strings.LastIndexByte(segment, ':'); colon >= 0 {
		return segment[colon+1:]
	}
	return ""
}

// AppendVerbSpellings adds to the spellings of a URL's path those with another verb. To a handler,
// an escaped colon may be text, and the verb may be the one after the first colon.
func AppendVerbSpellings(spellings []string, u *url.URL) []string {
	sent := lastSegment(u.RawPath)
	hasEscapedColon := strings.Contains(sent, "%3A") || strings.Contains(sent, "%3a")
	for _, path := range spellings {
		segment := lastSegment(path)
		parent := path[:len(strings.TrimSuffix(path, "/"))-len(segment)]
		if hasEscapedColon {
			spellings = append(spellings, parent+sent)
		}
		if strings.Count(segment, ":") > 1 {
			parts := strings.SplitN(segment, ":", 3)
			spellings = append(spellings, parent+parts[0]+":"+parts[1])
		}
	}
	return spellings
}

func lastSegment(path string) string {
	path = strings.TrimSuffix(path, "/")
	return path[strings.LastIndexByte(path, '/')+1:]
}

// LacksVerb reports whether the pattern ends in a parameter, whose value may have any verb.
func (p Pattern) LacksVerb() bool { return p.endsInParameter() && p.Verb == "" }

func (p Pattern) endsInParameter() bool {
	return !p.Prefix && len(p.Segments) > 0 && p.Segments[len(p.Segments)-1].Param
}

// mayEndIn reports whether a route can get requests with this verb.
func (p Pattern) mayEndIn(verb string) bool {
	return p.Prefix || p.LacksVerb() || VerbOf(p.Path()) == verb
}

// LastValue returns, as a path of one segment, all that the pattern's last parameter may take
// of a path. Echo lets it take slashes too.
func (p Pattern) LastValue(path string) string {
	rest := trimSlash(path)
	for range len(p.Segments) - 1 {
		if rest != "" {
			_, rest = cut(rest)
		}
	}
	if strings.Count(rest, "/") <= 1 {
		return rest
	}
	return "/" + strings.ReplaceAll(rest[1:], "/", "%2F")
}

// WithoutVerb cuts the pattern's verb off a parameter's value, where a router that knows no verbs
// has left it. It cuts any spelling, and all after it, so that none earns a fresh quota.
func (p Pattern) WithoutVerb(name, value string) string {
	if p.Verb == "" || p.Position(name) != len(p.Segments)-1 {
		return value
	}
	verb := ":" + p.Verb
	for at := 0; at+len(verb) <= len(value); at++ {
		if strings.EqualFold(value[at:at+len(verb)], verb) {
			return value[:at]
		}
	}
	return value
}
