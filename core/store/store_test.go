package store_test

import (
	"testing"

	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/store"
)

func TestTheExampleIsAWholeStore(t *testing.T) {
	limittest.TestStore(t, func(*testing.T) store.Store { return mapStore{} })
}
