package route

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// This file reads what people write. A rule means what it looks like, or is refused with the fix:
// one that matched more than it seems to would replace the limits of other routes.

const maxSegments = 64

const (
	wholeSegment  = "{name} stands for one whole segment, and only a verb at the path's end may follow it, as in {name}:cancel"
	misplacedStar = "a misplaced *; put it alone at the end, as in /admin/*, or give each path a rule; " + wholeSegment
)

var (
	// parameter matches {name} and :name. Only braces show where a name with a dot or a hyphen ends.
	parameter = regexp.MustCompile(`^(\{[\pL\pN_.-]*\}|:[\pL\pN_]+)$`)
	// withExpression matches chi's {name:expression}.
	withExpression = regexp.MustCompile(`^\{[^{}]*:.*\}$`)
	// catchAll matches *, a ServeMux's {name...}, and Gin's *name with its customary names. Any
	// other word may be meant as a suffix, as in *health.
	catchAll = regexp.MustCompile(`(?i)^(\*|\{[\pL\pN_-]*\.\.\.\}|\*(path|filepath|any|rest|action))$`)
)

// ParseRule reads a rule such as "GET /users/{id}" or "/admin/*".
func ParseRule(text string) (Pattern, error) {
	method, path, err := splitMethod(text)
	if err != nil {
		return Pattern{}, err
	}
	p := Parse(method, path).Canonical()
	for rest := trimSlash(path); rest != ""; {
		var segment string
		segment, rest = cut(rest)
		if fix := fixOf(segment, rest == ""); fix != "" {
			return p, fmt.Errorf("%.80q has %s", path, fix)
		}
	}
	return p, checkPath(p, path)
}

// ParseEndpoint reads a route with one method or none. Unlike a rule, it may have all of its router's syntax.
func ParseEndpoint(text string) (Pattern, error) {
	method, path, err := splitMethod(text)
	if err != nil {
		return Pattern{}, err
	}
	p := Parse(method, path).Canonical()
	return p, checkPath(p, path)
}

func splitMethod(text string) (_ Method, path string, _ error) {
	method := AnyMethod
	fields := strings.Fields(text)
	if len(fields) == 2 && !strings.HasPrefix(fields[0], "/") {
		if strings.EqualFold(fields[0], "HEAD") {
			return 0, "", fmt.Errorf("HEAD follows GET and shares its counters; write GET %s", fields[1])
		}
		method = MethodOf(fields[0])
		if method == OtherMethod {
			return 0, "", fmt.Errorf("%.80q is not a method; use one of %s, or none", fields[0], strings.Join(methods[:], ", "))
		}
		fields = fields[1:]
	}
	if len(fields) != 1 || !strings.HasPrefix(fields[0], "/") {
		return 0, "", fmt.Errorf("%.80q is not a route; write a path with one method or none, as in GET /users/{id}", text)
	}
	return method, fields[0], nil
}

// checkPath refuses what neither a rule nor an endpoint may have.
func checkPath(p Pattern, path string) error {
	_, badEscape := url.PathUnescape(path)
	switch {
	case len(p.Segments) > maxSegments:
		return fmt.Errorf("the path is too deep; use at most %d segments", maxSegments)
	case strings.ContainsAny(path, "?#"):
		return fmt.Errorf("%.80q has a query or a fragment; rules match the path alone", path)
	case badEscape != nil:
		return fmt.Errorf("%.80q has a %% that starts no escape; write it as %%25", path)
	case p.Prefix && !endsInWildcard(path, len(p.Segments)):
		return fmt.Errorf("%.80q has %s", path, misplacedStar)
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
	last := lastSegment(path)
	name, starred := strings.CutPrefix(last, "*")
	return strings.HasPrefix(last, "{") || starred && !strings.ContainsAny(name, ".*")
}

// fixOf says what is wrong with a rule's segment and how to mend it, or returns "".
func fixOf(segment string, isLast bool) string {
	if isLast && (catchAll.MatchString(segment) || segment == "{$}") {
		return ""
	}
	stem := segment
	if isLast {
		stem, _ = cutVerb(segment)
	}
	switch {
	case withExpression.MatchString(stem):
		return fmt.Sprintf("the segment %.80q, but rules have no regular expressions; write {name}, which matches any text", segment)
	case strings.Contains(stem, "*") || strings.HasSuffix(stem, "...}"):
		return misplacedStar
	case parameter.MatchString(stem):
		return ""
	case strings.HasPrefix(stem, ":") || strings.ContainsAny(stem, "{}"):
		return fmt.Sprintf("the segment %.80q; write a name or {name} between slashes; %s", segment, wholeSegment)
	case strings.ContainsAny(strings.ReplaceAll(segment, `\:`, ":"), `[]<>|^\`):
		return fmt.Sprintf("the segment %.80q, which would match only that very text; write {name} for any text, give each path a rule, or percent-encode the signs", segment)
	default:
		return ""
	}
}
