package config

import (
	"bytes"
	"errors"
	"io"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit/core"
)

// maxDepth is well above the nesting that a policy file has a use for.
const maxDepth = 32

// document parses the YAML and refuses what is too large to walk.
func (d *decoder) document(data []byte) (root value, ok bool) {
	refuse := func(line int, message string) (value, bool) {
		d.mistakes = append(d.mistakes, core.Mistake{File: d.file, Line: line, Message: message})
		return value{}, false
	}
	if len(data) > maxFileSize {
		return refuse(0, "the file is larger than 1 MiB; cover more routes with prefix rules and named policies")
	}
	root.node = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
	documents := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var doc yaml.Node
		err := documents.Decode(&doc)
		if errors.Is(err, io.EOF) {
			break
		}
		if syntax, ok := errors.AsType[*yaml.LoadError](err); ok {
			return refuse(syntax.Mark.Line, "not valid YAML: "+syntax.Message+"; check the indentation (spaces only), and quote text that has {, : or #, as in \"${URL}\"")
		}
		if err != nil {
			return refuse(0, "not valid YAML: "+err.Error())
		}
		next := value{node: doc.Content[0]}
		if next.null() {
			continue
		}
		if !root.null() {
			return refuse(doc.Line, "a second YAML document starts here; merge it into the first")
		}
		root = next
	}
	budget := 2 * maxFileSize
	if n := overflow(root.node, 0, &budget); n != nil {
		return refuse(n.Line, "the file nests too deeply, or its aliases expand beyond 2 MiB; share limits through named policies")
	}
	return root, true
}

// overflow follows the aliases and returns the node at which the size or the
// depth runs out, or nil.
func overflow(n *yaml.Node, depth int, budget *int) *yaml.Node {
	*budget -= 1 + len(n.Value)
	if *budget < 0 || depth > maxDepth {
		return n
	}
	if n.Kind == yaml.AliasNode && overflow(n.Alias, depth+1, budget) != nil {
		return n
	}
	for _, child := range n.Content {
		if at := overflow(child, depth+1, budget); at != nil {
			return at
		}
	}
	return nil
}
