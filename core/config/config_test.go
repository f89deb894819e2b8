package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

var full = core.Config{
	Store:          memstore.Store{MaxKeys: 5000},
	OnStoreFailure: core.FailLocal,
	TrustedProxies: []string{"10.0.0.0/8", "unix"},
	ClientIPHeader: "Forwarded",
	IPv6Prefix:     56,
	Headers:        core.HeadersBoth,
	Exempt:         core.Exempt{IPs: []string{"203.0.113.0/28"}, Identities: []string{"monitor"}},
	Policies: map[string]core.Policy{
		"perIp": {Rate: "100/minute"},
		"perUser": {Rate: "1000/1 day", Name: "daily", Key: []string{"identity"}, Align: true, Prefetch: true,
			Plans: map[string]core.Plan{"pro": {Rate: "50000/day"}, "internal": {Rate: "off"}}},
		"tokens": {Rate: "5000000/month", Align: true, Key: []string{"attr:org"}, Cost: 1000, Settle: true},
		"login":  {Rate: "5/15 minutes", CountStatus: []string{"401", "4xx"}, Hidden: true, OnStoreFailure: core.FailDeny, Ban: []time.Duration{5 * time.Minute, 24 * time.Hour}},
		"burst": {Rate: "10/second", Algorithm: "token-bucket", Burst: 30, Key: []string{"identity", "endpoint"},
			Plans: map[string]core.Plan{"pro": {Rate: "20/second", Burst: 90}}},
		"trial":   {Rate: "20/minute", Algorithm: "elastic-window", MaxLockout: time.Hour, Shadow: true, Stage: core.AfterAuth},
		"billed":  {Rate: "1000/month", Anchored: true, Timezone: "Asia/Tokyo", NotifyAt: []int{80, 100}, Plans: map[string]core.Plan{"big": {Soft: true}}},
		"streams": {Concurrent: 3, Key: []string{"identity"}, Lease: 30 * time.Second, Wait: 2 * time.Second, Plans: map[string]core.Plan{"pro": {Concurrent: 20}}},
	},
	Default: core.Use("perIp", "perUser"),
	Routes: map[string]core.List{
		"POST /login":     core.Use("default", "login"),
		"GET /users/{id}": core.Use("5/second; 100/hour"),
		"POST /export":    {{Use: "perIp"}, {Use: "perUser", Cost: 50}, {Rate: "2/hour", Key: []string{"identity"}, Name: "export"}},
		"/admin/*":        core.Use("perIp", "burst"),
		"/healthz":        core.Use("off"),
	},
}

func parse(text string, opts ...config.Option) (core.Config, error) {
	return config.Parse("f", []byte(text), opts...)
}

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "limits.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestFileEqualsLiteralHoweverItIsSaved(t *testing.T) {
	data, err := os.ReadFile("testdata/full.yaml")
	require.NoError(t, err)
	text := string(data)
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, variant := range map[string]string{
		"clean":       text,
		"BOM":         "\ufeff" + text,
		"UTF-16":      string(wide),
		"CRLF":        strings.ReplaceAll(text, "\n", "\r\n"),
		"blank lines": "\n\n" + strings.ReplaceAll(text, "\n", "  \n\n"),
		"markers":     "---\n" + text + "---\n",
		"letter case": strings.NewReplacer("policies:", "Policies:", "rate:", "RATE:", "true", "Yes", "type: memory", "Type: Memory").Replace(text),
	} {
		cfg, err := config.Load(write(t, variant))
		require.NoError(t, err, name)
		assert.Equal(t, full, cfg, name)
	}
}

func TestAnchorsAndVariables(t *testing.T) {
	t.Setenv("LIMIT", "7")
	cfg, err := parse(`
policies:
  a: &base {rate: "${LIMIT}/minute", key: "${KEY:-global}"}
  b: {<<: *base, key: ip}
default: [a, b]`)
	require.NoError(t, err)
	assert.Equal(t, map[string]core.Policy{"a": {Rate: "7/minute", Key: []string{"global"}}, "b": {Rate: "7/minute", Key: []string{"ip"}}}, cfg.Policies)
}

func TestEachMistakeNamesItsPlaceAndFix(t *testing.T) {
	for text, want := range map[string]string{
		"":                      "f: the configuration limits nothing; add a line such as default: 100/minute",
		"routes: {/a: off}":     "f: the configuration limits nothing",
		"defualt: 1/s":          `f:1: defualt: unknown field "defualt"; did you mean "default"?`,
		"default: [{rat: 1/s}]": `f:1: default.0.rat: unknown field "rat"; did you mean "rate"?`,
		"policies: {perIp: 1/s}\ndefault: [perip]":                         `f:2: default.0: unknown policy "perip"; did you mean "perIp"?`,
		"default: {rate: 1/s, algorithm: token_bucket, burst: 2}":          `default.0.algorithm: unknown algorithm "token_bucket"; did you mean "token-bucket"?`,
		"routes:\n  /a/{x}: 1/s\n  /a/:y: 1/s":                             `f:2: routes./a/{x}: this is the same rule as "/a/:y"; merge the two`,
		"routes:\n  /a: 1/s\n  /a: 2/s":                                    "f:3: routes./a: this is a duplicate of line 2",
		"routes: {/a: []}":                                                 "the rule is empty; list its limits, or write off",
		"routes: {/a: [off, 1/s]}":                                         "off cannot stand beside other limits",
		"routes: {/a: 1/s; off}":                                           "off cannot stand beside other limits",
		"routes: {a: 1/s}":                                                 `"a" is not a route`,
		"policies: {a: 1/s, b: {rate: 1/s, name: a}}\ndefault: [a,b]":      `policies.b.name: policy "a" has the header name "a" too`,
		"default: [1/s, {rate: 1/s, key: global}]":                         `two limits have the header name "1/s"`,
		"default: 1/minute; 2/60s":                                         "would share a counter",
		"policies: {a: 1/s}\ndefault: [a, a]":                              `"a" is listed twice`,
		"default: [default]":                                               "only a route's rule can name the default",
		"default: 0/s":                                                     `f:1: default: the limit in "0/s" is out of range; use 1 to 10^12`,
		"default: 1,000/day":                                               "is ambiguous",
		"default: [1,000/day]":                                             `"1,000/day" is ambiguous`,
		"default: {rate: 1/s, key: []}":                                    "default.0.key: a key has 1 to 8 parts; write ip",
		"default: {rate: 1/s, key: identiy}":                               `did you mean "identity"?`,
		"default: {rate: 1/s, key: header}":                                "write it as header:name",
		"default: {rate: 1/s, key: 'ip:x'}":                                "write just ip",
		"default: {rate: 1/s, key: 'header:a b'}":                          "not a header's name",
		"default: {rate: 1/s, burst: 2}":                                   "fixed-window has no burst; remove it, or set algorithm: token-bucket",
		"default: {rate: 1/s, maxLockout: 5s}":                             "fixed-window has no maxLockout",
		"default: {rate: 1/s, algorithm: token-bucket, align: true}":       "token-bucket has no align",
		"default: {rate: 1/day, algorithm: token-bucket, burst: 367}":      "would take more than 366 days",
		"default: {rate: 1/m, algorithm: elastic-window, maxLockout: 59s}": "use from one interval (1m0s)",
		"default: {rate: 10001/m, algorithm: moving-window}":               "at most 10000",
		"default: {rate: 1/30 days, align: true}":                          "use an interval that divides a day, or week, month or year",
		"default: {rate: 5/s, cost: 6}":                                    "a cost of 6 can never fit in 5",
		"policies: {a: 5/s}\ndefault: {use: a, cost: 6}":                   "f:2: default.0.cost: a cost of 6 can never fit",
		"policies: {a: 5/s}\ndefault: {use: a, key: global}":               "only cost can be set beside use",
		"default: {rate: 5/s, cost: 0}":                                    "use a whole number from 1 up",
		"default: {rate: 5/s, limit: 5}":                                   "give either rate, or both limit and interval",
		"default: {key: ip}":                                               "the rate is missing",
		"default: {rate: 5/s, countStatus: [401, 600]}":                    `countStatus.1: "600" is not a status`,
		"default: {rate: 5/s, countStatus: []}":                            "would count nothing",
		"default: {rate: 5/s, hidden: maybe}":                              "write true or false",
		"default: {rate: 5/s, key: identity, stage: before-auth}":          "remove stage",
		"default: {rate: 5/s, plans: {pro: 5/x}}":                          `plans.pro: "x" is not an interval`,
		"default: {rate: '${UNSET_RATE}'}":                                 "the environment variable UNSET_RATE is not set; set it",
		"policies: {a: 1/s; 5/m}":                                          "a named policy or a plan has one rate",
		"policies: {prihlásenie: 1/s}":                                     "printable ASCII",
		"policies: {default: 1/s}":                                         "rename the policy",
		"policies: [a]":                                                    "expected fields here",
		"{default: 1/s, ipv6Prefix: 129}":                                  "use 1 to 128",
		"{default: 1/s, headers: ieft}":                                    `did you mean "ietf"?`,
		"{default: 1/s, onStoreFailure: open}":                             "use one of: allow, deny, local",
		"{default: 1/s, trustedProxies: [10.0.0.0/33]}":                    "not an address or a range",
		"{default: 1/s, trustedProxies: [0.0.0.0/0]}":                      "lets clients choose their own",
		"{default: 1/s, exempt: {ips: [localhost]}}":                       "exempt.ips.0:",
		"{default: 1/s, store: {type: memroy}}":                            `did you mean "memory"?`,
		"{default: 1/s, store: {type: memory, url: x}}":                    `store.url: unknown field "url"`,
		"default: 1/s\nroutes:\n\t/a: 1/s":                                 "f:3: not valid YAML",
		"default: 1/s\n---\ndefault: 2/s":                                  "a second YAML document",
		"\"\\e[2J\": 1":                                                    "f:1: \ufffd[2J: unknown field",
	} {
		_, err := parse(text)
		var mistakes core.Mistakes
		require.ErrorAs(t, err, &mistakes, text)
		assert.Len(t, mistakes, 1, "%s\n%v", text, err)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestAllMistakesAreReportedAtOnce(t *testing.T) {
	_, err := parse("header: none\npolicies:\n  a: {rate: 1/x, key: []}\n  b:\n    rate: 1/s\n    burst: 2\ndefault: [a, c]\n")
	var mistakes core.Mistakes
	require.ErrorAs(t, err, &mistakes)
	var places []string
	for _, m := range mistakes {
		places = append(places, fmt.Sprint(m.Line, m.Path))
	}
	assert.Equal(t, []string{"1 [header]", "3 [policies a key]", "3 [policies a rate]", "6 [policies b burst]", "7 [default 1]"}, places)
}

func TestOversizedFilesAreRefused(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for text, want := range map[string]string{
		"default: 1/s\n#" + strings.Repeat("x", 1<<20): "larger than 1 MiB",
		bomb:                                   "aliases expand",
		"default: &a [*a]":                     "alias",
		"default: " + strings.Repeat("[", 1e6): "not valid YAML",
	} {
		_, err := config.Load(write(t, text))
		assert.ErrorContains(t, err, want)
	}
}

func TestCheckWarnsAndNeedsNoSecrets(t *testing.T) {
	warnings, err := config.Check(write(t, `
exempt: {identities: ["${UNSET_MONITOR}"]}
clientIPHeader: X-Real-IP
default: [{rate: 1/s, key: identity}]
routes:
  /a: [{rate: 1/s, key: "header:X-Api-Key"}]
  /b: [1/m, {rate: 1/s, key: "header:X-Api-Key"}]`))
	require.NoError(t, err)
	require.Len(t, warnings, 3)
	assert.Contains(t, warnings[0].String(), ":3: clientIPHeader: the header is never read")
	assert.Contains(t, warnings[1].String(), ":4: default: nothing is charged before authentication")
	assert.Contains(t, warnings[2].String(), ":6: routes./a: clients choose the key")
}

func TestCustomStoreByName(t *testing.T) {
	cfg, err := parse("{default: 1/s, store: {type: mine, size: 3}}", config.WithStore("mine", func(settings map[string]string) (store.Store, error) {
		assert.Equal(t, map[string]string{"size": "3"}, settings)
		return memstore.Store{MaxKeys: 3}, nil
	}))
	require.NoError(t, err)
	assert.Equal(t, memstore.Store{MaxKeys: 3}, cfg.Store)
}
