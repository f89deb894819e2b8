package message

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
)

func FuzzQueryValue(f *testing.F) {
	for _, query := range []string{"a=1&key=2&key=3", "key&key=2", "k%65y=a+b", "key=%zz&key=2", "key=1;x&key=2", "xkey=1", ""} {
		f.Add(query)
	}
	f.Fuzz(func(t *testing.T, query string) {
		values, _ := url.ParseQuery(query)
		assert.Equal(t, values.Get("key"), queryValue(query, "key"))
	})
}
