package config

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
)

func TestSchemaHasTheLoadersFields(t *testing.T) {
	type object struct {
		Properties  map[string]json.RawMessage
		Definitions map[string]object
	}
	text, err := os.ReadFile("schema.json")
	require.NoError(t, err)
	var schema object
	require.NoError(t, json.Unmarshal(text, &schema))

	d := &decoder{}
	assert.Equal(t, slices.Sorted(maps.Keys(d.configFields(&core.Config{}))), slices.Sorted(maps.Keys(schema.Properties)))
	assert.Equal(t, slices.Sorted(maps.Keys(d.policyFields(&policySource{}))), slices.Sorted(maps.Keys(schema.Definitions["policy"].Properties)))
}
