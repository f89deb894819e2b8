package key

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

// Kind is where the value of a part comes from.
type Kind uint8

// The kinds of part, in the order of their names below. Attr and those after it
// take a name, as in attr:org.
const (
	IP Kind = iota
	Identity
	Endpoint
	Global
	Network
	Host
	Attr
	Header
	Query
	Param
	Func
)

var kinds = []string{"ip", "identity", "endpoint", "global", "network", "host", "attr", "header", "query", "param"}

// Part is one entry of a policy's key.
type Part struct {
	Kind Kind
	Name string
}

// ParsePart reads a part such as "ip" or "attr:org".
func ParsePart(text string) (Part, error) {
	kind, name, _ := strings.Cut(text, ":")
	i := slices.Index(kinds, strings.ToLower(strings.TrimSpace(kind)))
	switch p := (Part{Kind(i), strings.TrimSpace(name)}); {
	case i < 0 && spell.Nearest(kind, kinds) == "":
		return Part{}, fmt.Errorf("unknown key %.80q; for an attribute of the identity write attr:name, or %s", text, spell.Fix(kind, kinds))
	case i < 0:
		return Part{}, fmt.Errorf("unknown key %.80q; %s", text, spell.Fix(kind, kinds))
	case p.Kind >= Attr && p.Name == "":
		return Part{}, fmt.Errorf("%s needs a name; write it as %[1]s:name", kinds[i])
	case p.Kind < Attr && p.Name != "":
		return Part{}, fmt.Errorf("%s takes no name; write just %[1]s", kinds[i])
	default:
		return p, nil
	}
}

// String spells the part as a policy file does.
func (p Part) String() string {
	switch {
	case p.Kind == Func:
		return "function"
	case p.Name != "":
		return kinds[p.Kind] + ":" + p.Name
	default:
		return kinds[p.Kind]
	}
}
