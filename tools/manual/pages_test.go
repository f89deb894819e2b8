package manual

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/pgstore"
)

func pages(t *testing.T, patterns ...string) (all []*Page) {
	for _, pattern := range patterns {
		paths, _ := filepath.Glob("../../" + pattern)
		require.NotEmpty(t, paths, pattern)
		for _, path := range paths {
			page, err := Read(path)
			require.NoError(t, err)
			all = append(all, page)
		}
	}
	return all
}

// eachBlock visits the English blocks. TestLanguagesAgree holds the Slovak ones to them.
func eachBlock(t *testing.T, language string, visit func(t *testing.T, code string)) {
	for _, page := range pages(t, "*.md", "docs/en/*.md") {
		for _, b := range page.Blocks {
			if assert.NotEmpty(t, b.Language, page.Path); b.Language == language {
				t.Run(filepath.Base(page.Path)+"#"+b.Section, func(t *testing.T) { visit(t, b.Code) })
			}
		}
	}
}

func TestYAMLLoadsWithoutWarnings(t *testing.T) {
	own := core.LimiterFunc(func(core.Request) (core.Verdict, error) { return core.Verdict{}, nil })
	eachBlock(t, "yaml", func(t *testing.T, code string) {
		cfg, err := config.Parse("limits.yaml", []byte(code), config.Offline(), config.WithLimiter("old", own), config.WithLimiter("backlog", own),
			config.WithStore("postgres", pgstore.FromSettings))
		require.NoError(t, err)
		warnings, _ := cfg.Check()
		assert.Empty(t, warnings)
	})
}

// follow returns a link's file, and the index of its heading or -1.
func follow(t *testing.T, from *Page, link string) (path string, heading int) {
	u, err := url.Parse(link)
	require.NoError(t, err)
	if u.IsAbs() {
		return link, -1
	}
	if path = from.Path; u.Path != "" {
		path = filepath.Join(filepath.Dir(from.Path), u.Path)
	}
	if _, err := os.Stat(path); !assert.NoError(t, err, from.Path) || u.Fragment == "" {
		return path, -1
	}
	target, err := Read(path)
	require.NoError(t, err)
	heading = slices.IndexFunc(target.Headings, func(h Heading) bool { return h.Anchor == u.Fragment })
	assert.NotEqual(t, -1, heading, "%s links to %s, which has no such heading", from.Path, link)
	return path, heading
}

func TestREADMEIsShortAndLeadsToEveryPage(t *testing.T) {
	var linked []string
	for _, page := range pages(t, "*.md") {
		for _, link := range page.Links {
			path, _ := follow(t, page, link)
			if filepath.Base(page.Path) == "README.md" {
				linked = append(linked, path)
			}
		}
	}
	for _, page := range pages(t, "docs/*/*.md") {
		assert.Contains(t, linked, page.Path)
	}
	text, err := os.ReadFile("../../README.md")
	require.NoError(t, err)
	assert.LessOrEqual(t, strings.Count(string(text), "\n"), 150)
}

// outline is all that a translation keeps. Making it checks the page's links.
func outline(t *testing.T, page *Page, language string) (lines []string) {
	lines = append(lines, filepath.Base(page.Path), fmt.Sprint(page.Rows, " rows"))
	for _, h := range page.Headings {
		lines = append(lines, fmt.Sprint("heading of level ", h.Level))
	}
	for _, b := range page.Blocks {
		lines = append(lines, b.Language+"\n"+b.Code)
	}
	var links []string
	for _, link := range page.Links {
		path, heading := follow(t, page, link)
		links = append(links, fmt.Sprint(strings.Replace(path, "/docs/"+language+"/", "/manual/", 1), "#", heading))
	}
	return append(lines, slices.Sorted(slices.Values(links))...)
}

func TestLanguagesAgree(t *testing.T) {
	english, slovak := pages(t, "docs/en/*.md"), pages(t, "docs/sk/*.md")
	require.Len(t, slovak, len(english))
	for i := range english {
		assert.Equal(t, outline(t, english[i], "en"), outline(t, slovak[i], "sk"))
	}
}
