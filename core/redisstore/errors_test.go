package redisstore

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/core/store"
)

func TestAFullServerMayRefuseTheWholeCall(t *testing.T) {
	for _, words := range []string{"OOM command not allowed", "Out of memory", "ERR DB capacity quota exceeded"} {
		for _, before := range []string{"", "ERR Error running script: @user_script:7: ", "@user_script:7: " + refusedByRedis} {
			assert.ErrorIs(t, classify(errors.New(before+words)), store.ErrFull)
		}
	}
}
