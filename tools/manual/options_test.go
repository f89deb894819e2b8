package manual

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/config"
)

// options has the fields that turn each option on, with those that it needs.
var options = map[string]map[string]string{
	"align":       {"align": "true", "algorithm": "fixed-window"},
	"anchored":    {"anchored": "true", "algorithm": "fixed-window"},
	"timezone":    {"timezone": "Asia/Tokyo", "align": "true", "algorithm": "fixed-window"},
	"burst":       {"burst": "5", "algorithm": "token-bucket"},
	"maxLockout":  {"maxLockout": "2h", "algorithm": "elastic-window"},
	"prefetch":    {"prefetch": "true", "algorithm": "fixed-window"},
	"soft":        {"soft": "true", "algorithm": "fixed-window"},
	"notifyAt":    {"notifyAt": "80%"},
	"countStatus": {"countStatus": "401"},
	"settle":      {"settle": "true"},
	"wait":        {"wait": "1s"},
	"ban":         {"ban": "1h"},
	"concurrent":  {"concurrent": "3"},
	"shadow":      {"shadow": "true"},
	"hidden":      {"hidden": "true"},
}

// exclusions reads the table "Options that go together".
func exclusions(t *testing.T) map[string][]string {
	text, err := os.ReadFile("../../docs/en/policy-file.md")
	require.NoError(t, err)
	_, table, _ := strings.Cut(string(text), "| Option | Needs | Does not go with |")
	table, _, _ = strings.Cut(table, "\n\n")
	name := regexp.MustCompile(`\w+`)
	excludes := map[string][]string{}
	for row := range strings.Lines(table) {
		if cells := strings.Split(row, "|"); len(cells) > 3 {
			excludes[name.FindString(cells[1])] = name.FindAllString(cells[3], -1)
		}
	}
	return excludes
}

func TestTheTableOfOptionsIsWhatLoads(t *testing.T) {
	excludes := exclusions(t)
	for one, itsFields := range options {
		for other, otherFields := range options {
			fields := maps.Clone(itsFields)
			maps.Copy(fields, otherFields)
			if itsFields["algorithm"] != "" && itsFields["algorithm"] != fields["algorithm"] {
				continue // they need different algorithms
			}
			if fields["concurrent"] == "" {
				fields["rate"] = "100/hour"
			} else {
				delete(fields, "algorithm") // or that would be refused, whatever the option
			}
			file := "default: p\npolicies:\n  p:\n"
			for field, value := range fields {
				file += "    " + field + ": " + value + "\n"
			}

			_, err := config.Parse("limits.yaml", []byte(file))
			excluded := slices.Contains(excludes[one], other) || slices.Contains(excludes[other], one)
			assert.Equal(t, excluded, err != nil, "%s with %s: %v", one, other, err)
		}
	}
}
