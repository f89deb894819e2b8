package main

import (
	"crypto/rand"
	"crypto/subtle"
	"net/http"
	"path"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/admin"
)

// adminToken is new at each start, and only the link that is printed has it.
var adminToken = rand.Text()

// adminPage is served at /admin/{token}. A real service would ask its own login.
func adminPage(engine *core.Engine) http.Handler {
	return admin.New(engine, func(r *http.Request) (string, admin.Access) {
		if subtle.ConstantTimeCompare([]byte(path.Base(r.URL.Path)), []byte(adminToken)) != 1 {
			return "", admin.None
		}
		return "the holder of the link", admin.Write
	}, admin.AllServers())
}
