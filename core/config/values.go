package config

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
)

var variable = regexp.MustCompile(`\$\{([A-Za-z_]\w*)(:-[^}]*)?\}`)

// text returns a scalar with its variables filled in, or "" if it has none to give.
func (d *decoder) text(v value) string {
	if v.node.Kind != yaml.ScalarNode {
		d.fail(v, "expected a single value here; if it is text with { or [, put it in quotes")
		return ""
	}
	complete := true
	text := variable.ReplaceAllStringFunc(v.node.Value, func(reference string) string {
		m := variable.FindStringSubmatch(reference)
		name, fallback := m[1], m[2]
		if content := os.Getenv(name); content != "" {
			return content
		}
		if fallback == "" {
			complete = false
			if !d.mayBeUnset(v.path[0]) {
				d.fail(v, "the environment variable %s is not set; set it, or give a default as in ${%[1]s:-value}", name)
			}
		}
		return strings.TrimPrefix(fallback, ":-")
	})
	if !complete {
		d.ignore(v)
		return ""
	}
	text = strings.TrimSpace(text)
	if text == "" || v.null() {
		d.fail(v, "the value is empty; give one, or remove the line")
		return ""
	}
	return text
}

func (d *decoder) mayBeUnset(section string) bool {
	switch section {
	case "store":
		return d.noStore
	case "trustedProxies", "exempt":
		return d.offline
	default:
		return false
	}
}

func (d *decoder) texts(v value) []string {
	texts := []string{}
	for _, item := range d.items(v) {
		if text := d.text(item); text != "" {
			texts = append(texts, text)
		}
	}
	return texts
}

// number reads a whole number from 1 up; zero would read as "the default".
func (d *decoder) number(v value) int64 {
	text := d.text(v)
	n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
	if text != "" && (err != nil || n < 1) {
		d.fail(v, "%.80q is out of range; use a whole number from 1 up, in plain digits", text)
		return 0
	}
	return n
}

func (d *decoder) flag(v value) bool {
	switch text := d.text(v); strings.ToLower(text) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off", "":
	default:
		d.fail(v, "%.80q is not a switch; write true or false", text)
	}
	return false
}

func (d *decoder) duration(v value) time.Duration {
	text := d.text(v)
	if text == "" {
		return 0
	}
	length, err := rate.ParseInterval(text)
	if err != nil {
		d.fail(v, "%v", err)
	} else if length < time.Millisecond {
		d.fail(v, "%.80q is out of range; use at least 1ms", text)
	}
	return length
}

func (d *decoder) percentages(v value) (all []int) {
	for _, item := range d.items(v) {
		digits, marked := strings.CutSuffix(d.text(item), "%")
		if n, err := strconv.Atoi(strings.TrimSpace(digits)); err == nil && marked {
			all = append(all, n)
		} else {
			d.fail(item, "%.80q is not a share of the limit; write a whole percentage, as in 80%%", item.node.Value)
		}
	}
	return all
}
