package records_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/storing/records"
)

func TestParseReadsWhatAppendWrote(t *testing.T) {
	state := algorithm.State{
		Record: algorithm.Record{Time: 1<<53 - 1, Count: 2, Extra: 3},
		Log:    []algorithm.Record{{Time: 4, Count: 5, Extra: 6}, {Time: 7, Count: 8, Extra: 9}},
	}
	value := records.Append(nil, state)

	parsed, ok := records.Parse(value, true)
	assert.True(t, ok)
	assert.Equal(t, state, parsed)

	parsed, ok = records.Parse(value, false)
	assert.True(t, ok)
	assert.Equal(t, algorithm.State{Record: state.Record}, parsed)
}

func TestAForeignValueIsAnUnusedCounter(t *testing.T) {
	sound := algorithm.Record{Time: 1, Count: 1}
	for name, value := range map[string][]byte{
		"empty":               nil,
		"cut short":           records.Append(nil, algorithm.State{Record: sound})[:23],
		"too large":           records.Append(nil, algorithm.State{Record: algorithm.Record{Time: 1, Count: 1 << 53}}),
		"negative in the log": records.Append(nil, algorithm.State{Record: sound, Log: []algorithm.Record{{Extra: -1}}}),
	} {
		parsed, ok := records.Parse(value, true)
		assert.False(t, ok, name)
		assert.Zero(t, parsed, name)
	}
}
