package route

import "slices"

// Table finds rules by path, in time that does not depend on their number. It is a
// tree with a level for each segment. The zero value is empty.
type Table[T comparable] struct {
	literal map[string]*Table[T]
	param   *Table[T]
	// verbs is below a parameter, and has the rules in which a verb follows that.
	verbs         map[string]*Table[T]
	exact, prefix []entry[T] // those with a method first
}

type entry[T comparable] struct {
	method Method
	rule   T
}

// Add stores a rule, unless one of the same shape is there: then it returns that.
func (t *Table[T]) Add(p Pattern, rule T) (existing T, added bool) {
	for _, s := range p.Segments {
		t = t.child(s)
	}
	if p.Verb != "" {
		t = childIn(&t.verbs, p.Verb)
	}
	entries := &t.exact
	if p.Prefix {
		entries = &t.prefix
	}
	i, found := slices.BinarySearchFunc(*entries, p.Method, func(e entry[T], m Method) int { return int(e.method) - int(m) })
	if found {
		return (*entries)[i].rule, false
	}
	*entries = slices.Insert(*entries, i, entry[T]{p.Method, rule})
	return existing, true
}

func (t *Table[T]) child(s Segment) *Table[T] {
	if s.Param {
		if t.param == nil {
			t.param = &Table[T]{}
		}
		return t.param
	}
	return childIn(&t.literal, s.Text)
}

func childIn[T comparable](children *map[string]*Table[T], text string) *Table[T] {
	if *children == nil {
		*children = map[string]*Table[T]{}
	}
	if (*children)[text] == nil {
		(*children)[text] = &Table[T]{}
	}
	return (*children)[text]
}

// Match returns the most specific rule for a path, other than those in except,
// or the zero T. Exact comes before prefix, a longer prefix before a shorter,
// a literal before a parameter, a verb before none, and then a method before none.
func (t *Table[T]) Match(method Method, path string, except []T) T {
	s := search[T]{method: method, except: except, depth: -1}
	s.walk(t, trimSlash(path), 0)
	return s.best
}

// Path returns a path that only the rules for this exact pattern match: its
// parameters equal no literal.
func (p Pattern) Path() string {
	p.Method = AnyMethod
	return p.Canonical().Shape()
}

type search[T comparable] struct {
	method Method
	except []T
	// best is the rule so far, and depth its number of segments if it is a prefix.
	best  T
	depth int
}

// walk reports whether it found an exact rule, which ends the search.
func (s *search[T]) walk(t *Table[T], path string, depth int) bool {
	if t == nil {
		return false
	}
	if depth > s.depth && s.pick(t.prefix) {
		s.depth = depth
	}
	if path == "" {
		return s.pick(t.exact)
	}
	segment, rest := cut(path)
	if s.walk(t.literal[segment], rest, depth+1) {
		return true
	}
	if segment == "" || t.param == nil {
		return false
	}
	if rest == "" && t.param.verbs != nil && s.walk(t.param.verbs[VerbOf(segment)], rest, depth+1) {
		return true
	}
	return s.walk(t.param, rest, depth+1)
}

func (s *search[T]) pick(entries []entry[T]) bool {
	for _, e := range entries {
		if (e.method == s.method || e.method == AnyMethod) && !slices.Contains(s.except, e.rule) {
			s.best = e.rule
			return true
		}
	}
	return false
}

// Beats says in words why Match prefers p to another rule for the same path.
func (p Pattern) Beats(other Pattern) string {
	switch {
	case p.Prefix != other.Prefix:
		return "an exact rule comes before a prefix"
	case len(p.Segments) != len(other.Segments):
		return "a longer prefix comes before a shorter"
	case p.Verb != "" && p.Path() == other.Path()+":"+p.Verb:
		return "a rule with a verb comes before one without"
	case p.Path() != other.Path():
		return "a literal comes before a parameter"
	default:
		return "a rule with a method comes before one without"
	}
}
