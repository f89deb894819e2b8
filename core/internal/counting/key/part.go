package key

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/internal/support/spell"
	"github.com/ratelimit/ratelimit/core/store"
)

// Kind is where the value of a part comes from.
type Kind uint8

// The kinds of part.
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

// Traits is what the engine has to know of a kind, apart from how to read its value.
type Traits struct {
	// Breadth is how many clients have one value.
	Breadth store.Breadth
	// ClientChooses says that a client can send any value.
	ClientChooses bool
	// NeedsIdentity says that only authentication supplies the value.
	NeedsIdentity bool
	// NotInLogs says that a replay cannot know the value.
	NotInLogs bool

	// word is the kind in a policy file, and takesName says that a name follows, as in attr:org.
	word      string
	takesName bool
}

var kinds = [...]Traits{
	IP:       {word: "ip", Breadth: store.OneClient},
	Identity: {word: "identity", Breadth: store.OneClient, NeedsIdentity: true},
	Endpoint: {word: "endpoint", Breadth: store.Everyone},
	Global:   {word: "global", Breadth: store.Everyone},
	Network:  {word: "network", Breadth: store.Group},
	Host:     {word: "host", Breadth: store.Group, ClientChooses: true, NotInLogs: true},
	Attr:     {word: "attr", takesName: true, Breadth: store.Group, NeedsIdentity: true, NotInLogs: true},
	Header:   {word: "header", takesName: true, Breadth: store.OneClient, ClientChooses: true, NotInLogs: true},
	Query:    {word: "query", takesName: true, Breadth: store.OneClient, ClientChooses: true},
	Param:    {word: "param", takesName: true, Breadth: store.OneClient, ClientChooses: true},
	Func:     {Breadth: store.OneClient}, // KeyFunc, which only Go can set
}

// Traits returns those of the kind.
func (k Kind) Traits() Traits { return kinds[k] }

// Part is one entry of a policy's key.
type Part struct {
	Kind Kind
	Name string
}

// TraitsOf returns those of a whole key. It is as narrow as its narrowest part, and
// has each other trait if any part has.
func TraitsOf(parts []Part) Traits {
	all := Traits{Breadth: store.Everyone}
	for _, part := range parts {
		t := part.Kind.Traits()
		all.Breadth = min(all.Breadth, t.Breadth)
		all.ClientChooses = all.ClientChooses || t.ClientChooses
		all.NeedsIdentity = all.NeedsIdentity || t.NeedsIdentity
		all.NotInLogs = all.NotInLogs || t.NotInLogs
	}
	return all
}

// ParsePart reads a part such as "ip" or "attr:org".
func ParsePart(text string) (Part, error) {
	word, name, _ := strings.Cut(text, ":")
	kind, known := kindNamed(strings.TrimSpace(word))
	if !known {
		return Part{}, unknownKind(text, word)
	}
	p := Part{Kind: kind, Name: strings.TrimSpace(name)}
	switch t := kind.Traits(); {
	case t.takesName && p.Name == "":
		return Part{}, fmt.Errorf("%s needs a name; write it as %[1]s:name", t.word)
	case !t.takesName && p.Name != "":
		return Part{}, fmt.Errorf("%s takes no name; write just %[1]s", t.word)
	default:
		return p, nil
	}
}

func kindNamed(word string) (_ Kind, known bool) {
	i := slices.IndexFunc(kinds[:], func(t Traits) bool { return t.word == strings.ToLower(word) })
	return Kind(i), i >= 0 && word != ""
}

func unknownKind(text, word string) error {
	var words []string
	for _, t := range kinds {
		if t.word != "" {
			words = append(words, t.word)
		}
	}
	if spell.Nearest(word, words) == "" {
		return fmt.Errorf("unknown key %.80q; for an attribute of the identity write attr:name, or %s", text, spell.Fix(word, words))
	}
	return fmt.Errorf("unknown key %.80q; %s", text, spell.Fix(word, words))
}

// String spells the part as a policy file does.
func (p Part) String() string {
	switch word := p.Kind.Traits().word; {
	case p.Kind == Func:
		return "function"
	case p.Name != "":
		return word + ":" + p.Name
	default:
		return word
	}
}
