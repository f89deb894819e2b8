package limittest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const verbRules = `
default: 2/hour
routes:
  /models/{model}:countTokens: off
  POST /models/{model}:generate: {rate: 1/hour, key: "param:model"}
  /models/{model}:embed: {rate: 9/hour, shadow: true}`

// verbs checks rules with a verb where the router knows none, and a handler tells them apart.
func (s adapterSuite) verbs(t *testing.T) {
	for _, path := range []string{"/models/{name}", "/models/*"} {
		send := func(targets ...string) (codes []int) {
			app := exampleApp(FromConfig(t, parse(t, verbRules)).Engine)
			app.Routes = []Route{{Method: "POST", Path: path, Handle: replyAsTold}}
			handler, verified := s.adapter(app)
			require.NoError(t, verified)
			for _, target := range targets {
				codes = append(codes, step{Req: "POST /models/" + target}.send(handler).Code)
			}
			return codes
		}
		assert.Equal(t, []int{200, 200, 200}, send("a:countTokens", "a:countTokens", "a:countTokens"), path)
		assert.Equal(t, []int{200, 429, 200, 200}, send("a:generate", "a:generate", "b:generate", "a"), path)
		assert.Equal(t, []int{200, 200, 429, 200}, send("a", "a:other", "a:embed", "a:countTokens"), path)

		for _, notOff := range []string{"a%3AcountTokens", "a:other:countTokens", "a:COUNTTOKENS", "a:countTokens.json", "countTokens"} {
			assert.Equal(t, []int{200, 200, 429}, send(notOff, notOff, notOff), "%s, %s", path, notOff)
		}
		for _, generates := range []string{"a%3agenerate", "a:%67enerate", "a:GENERATE", "a:generate.json", "a:generate:countTokens", "a:generate:x"} {
			assert.Equal(t, []int{200, 429}, send("a:generate", generates), "%s, %s", path, generates)
		}
	}
}
