// Package manual reads the project's Markdown, for the tests that hold it to the code.
package manual

import (
	"os"
	"strings"
	"unicode"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	tables "github.com/yuin/goldmark/extension/ast"
	"github.com/yuin/goldmark/text"
)

// Page is what can be checked of one file.
type Page struct {
	Path     string
	Headings []Heading
	Blocks   []Block
	Links    []string
	// Rows is the number of table rows and list items.
	Rows int
}

// Heading has the anchor that GitHub gives it.
type Heading struct {
	Level  int
	Anchor string
}

// Block is fenced code, under the heading with this anchor.
type Block struct{ Section, Language, Code string }

// Read parses a file.
func Read(path string) (*Page, error) {
	source, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	p, section := &Page{Path: path}, ""
	root := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	return p, ast.Walk(root, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch n := node.(type) {
		case *ast.Heading:
			section = anchor(string(n.Lines().Value(source)))
			p.Headings = append(p.Headings, Heading{n.Level, section})
		case *ast.FencedCodeBlock:
			p.Blocks = append(p.Blocks, Block{section, string(n.Language(source)), string(n.Lines().Value(source))})
		case *ast.Link:
			p.Links = append(p.Links, string(n.Destination))
		case *ast.Image:
			p.Links = append(p.Links, string(n.Destination))
		case *tables.TableRow, *ast.ListItem:
			p.Rows++
		}
		return ast.WalkContinue, nil
	})
}

func anchor(heading string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == ' ':
			return '-'
		case unicode.IsLetter(r), unicode.IsDigit(r), r == '-', r == '_':
			return unicode.ToLower(r)
		default:
			return -1
		}
	}, heading)
}
