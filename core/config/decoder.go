package config

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

// decoder walks the YAML by hand, so that it can go on after a mistake, and
// knows the line of every value when core finds fault with one.
type decoder struct {
	options
	file     string
	places   map[string]position
	mistakes core.Mistakes
}

// position is what the decoder remembers of one path.
type position struct {
	line           int
	scalar, failed bool
}

// value is a node and the path to it.
type value struct {
	node *yaml.Node
	path []string
	line int
}

func (v value) null() bool    { return v.node.Kind == yaml.ScalarNode && v.node.ShortTag() == "!!null" }
func (v value) mapping() bool { return v.node.Kind == yaml.MappingNode }

func pathKey(path []string) string { return strings.Join(path, "\x00") }

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func (d *decoder) child(parent value, name string, line int, n *yaml.Node) value {
	v := value{node: resolve(n), path: append(slices.Clip(parent.path), name), line: line}
	key := pathKey(v.path)
	d.places[key] = position{line: line, scalar: v.node.Kind == yaml.ScalarNode, failed: d.places[key].failed}
	return v
}

func (d *decoder) fail(v value, format string, args ...any) {
	d.mistakes = append(d.mistakes, core.Mistake{File: d.file, Line: v.line, Path: v.path, Message: fmt.Sprintf(format, args...)})
	d.ignore(v)
}

// ignore keeps core from reporting the gap that an unreadable value leaves.
func (d *decoder) ignore(v value) {
	d.places[pathKey(v.path)] = position{line: v.line, failed: true}
}

// explains reports whether a mistake only follows from one in reading the file.
func (d *decoder) explains(m core.Mistake) bool {
	for i := range m.Path {
		if d.places[pathKey(m.Path[:i+1])].failed {
			return true
		}
	}
	return len(m.Path) == 0 && len(d.mistakes) > 0
}

// locate gives a mistake the line of the nearest value that the file spells out.
func (d *decoder) locate(m core.Mistake) core.Mistake {
	m.File = d.file
	for n := len(m.Path); n > 0; n-- {
		if at, ok := d.places[pathKey(m.Path[:n])]; ok {
			m.Line = at.line
			if at.scalar {
				m.Path = m.Path[:n]
			}
			break
		}
	}
	return m
}

// entries visits a mapping's values in order, those merged in with << last.
// canonical gives a key its one spelling.
func (d *decoder) entries(v value, canonical func(string) string, visit func(key string, v value)) {
	seen := map[string]int{}
	var walk func(n *yaml.Node, merged bool)
	walk = func(n *yaml.Node, merged bool) {
		if n.Kind != yaml.MappingNode {
			d.fail(v, "expected fields here; write them as {name: value}, or indented on their own lines")
			return
		}
		var merges []*yaml.Node
		for pair := range slices.Chunk(n.Content, 2) {
			name, content := pair[0], pair[1]
			key := canonical(resolve(name).Value)
			isMerge := resolve(name).ShortTag() == "!!merge"
			firstLine, twice := seen[key]
			switch {
			case isMerge && content.Kind == yaml.SequenceNode:
				merges = append(merges, content.Content...)
			case isMerge:
				merges = append(merges, content)
			case !twice:
				seen[key] = name.Line
				visit(key, d.child(v, key, name.Line, content))
			case !merged: // a mapping's own value wins over a merged one
				d.mistakes = append(d.mistakes, core.Mistake{
					File:    d.file,
					Line:    name.Line,
					Path:    append(slices.Clip(v.path), key),
					Message: fmt.Sprintf("this is a duplicate of line %d; merge the two", firstLine),
				})
			}
		}
		for _, m := range merges {
			walk(resolve(m), true)
		}
	}
	if !v.null() {
		walk(v.node, false)
	}
}

// named visits a mapping whose keys are the user's.
func (d *decoder) named(v value, visit func(name string, v value)) {
	d.entries(v, strings.TrimSpace, visit)
}

// fieldSet maps the fields of a mapping to what reads them.
type fieldSet map[string]func(value)

// fields reads a mapping whose keys are ours, in any letter case.
func (d *decoder) fields(v value, set fieldSet) {
	names := slices.Collect(maps.Keys(set))
	canonical := func(key string) string {
		if i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, key) }); i >= 0 {
			return names[i]
		}
		return key
	}
	d.entries(v, canonical, func(key string, field value) {
		if read := set[key]; read != nil {
			read(field)
		} else {
			d.fail(field, "unknown field %.80q; %s", key, spell.Fix(key, names))
		}
	})
}

// items returns a list's values. A single value is a list of one.
func (d *decoder) items(v value) []value {
	switch {
	case v.null():
		return nil
	case v.mapping():
		return []value{d.child(v, "0", v.line, v.node)}
	case v.node.Kind == yaml.ScalarNode:
		return []value{v}
	}
	items := make([]value, len(v.node.Content))
	for i, n := range v.node.Content {
		items[i] = d.child(v, strconv.Itoa(i), n.Line, n)
	}
	return items
}
