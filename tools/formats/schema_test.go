package formats

import (
	"os"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit/core/config"
)

func TestSchemaAgreesWithTheLoader(t *testing.T) {
	schema, err := jsonschema.NewCompiler().Compile("../../core/config/schema.json")
	require.NoError(t, err)
	full, err := os.ReadFile("../../core/config/testdata/full.yaml")
	require.NoError(t, err)
	const limit = "\ndefault: 1/s"
	for file, valid := range map[string]bool{
		string(full):                       true,
		"default: 10 per 5 seconds; 100-H": true,
		"default: {limit: '${N:-5}', interval: 1m, shadow: '${S:-no}'}\nroutes:":               true,
		"store: {type: redis, url: '${UNSET}', mode: cluster, prefix: p, timeout: 1s}" + limit: true,
		"store: {type: file, dir: /tmp, maxKeys: 10}" + limit:                                  true,

		"store: {type: redis}" + limit:                  false,
		"store: {type: memory, url: x}" + limit:         false,
		"store: {type: file, maxKeys: 10}" + limit:      false,
		"store: memory" + limit:                         false,
		"header: both" + limit:                          false,
		"headers: all" + limit:                          false,
		"onStoreFailure: open" + limit:                  false,
		"exempt: {ip: 192.0.2.1}" + limit:               false,
		"routes: {login: 1/s}":                          false,
		"policies: {p: fast}":                           false,
		"policies: {p: {key: ip}}":                      false,
		"default: {limit: 5}":                           false,
		"default: {rate: 1/s, limit: 5, interval: 1s}":  false,
		"default: {rate: 1/s, key: []}":                 false,
		"default: {rate: 1/s, key: user}":               false,
		"default: {rate: 1/s, cost: 0}":                 false,
		"default: {rate: 1/s, hidden: maybe}":           false,
		"default: {rate: 1/s, plans: {pro: {cost: 2}}}": false,
		"default: [[1/s]]":                              false,
	} {
		var document any
		require.NoError(t, yaml.Unmarshal([]byte(file), &document))
		_, loaded := config.Parse("limits.yaml", []byte(file), config.Offline())
		validated := schema.Validate(document)
		assert.Equal(t, valid, loaded == nil, "%s\n%v", file, loaded)
		assert.Equal(t, valid, validated == nil, "%s\n%v", file, validated)
	}
}
