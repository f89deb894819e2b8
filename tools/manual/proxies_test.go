package manual

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/limittest"
	ratelimit "github.com/ratelimit/ratelimit/nethttp"
)

// platforms has, by the manual's heading, the peer and the headers with which a
// request of CLIENT arrives, after it has forged all that it can.
var platforms = map[string][]string{
	"nginx":                            {"127.0.0.1:1", "X-Forwarded-For: 192.0.2.99, CLIENT"},
	"kubernetes-ingress-traefik-caddy": {"10.244.0.9:1", "X-Forwarded-For: 192.0.2.99, CLIENT, 10.0.1.7"},
	"google-regional-load-balancer":    {"10.129.0.5:1", "X-Forwarded-For: 192.0.2.99,CLIENT,203.0.113.50"},
	"aws-load-balancer-heroku":         {"10.0.2.7:1", "X-Forwarded-For: 192.0.2.99, CLIENT"},
	"google-load-balancer":             {"35.191.3.4:1", "X-Forwarded-For: 192.0.2.99,CLIENT,203.0.113.50"},
	"cloud-run":                        {"169.254.169.126:1", "X-Forwarded-For: 192.0.2.99,CLIENT"},
	"fly":                              {"172.16.5.2:1", "X-Forwarded-For: 192.0.2.99, CLIENT, 66.241.124.1", "Fly-Client-IP: CLIENT"},
	"cloudfront":                       {"10.0.1.7:1", "X-Forwarded-For: 192.0.2.99, CLIENT, 130.176.0.1", "CloudFront-Viewer-Address: CLIENT:50001"},
	"cloudflare":                       {"173.245.48.9:1", "X-Forwarded-For: 192.0.2.99,CLIENT", "CF-Connecting-IP: CLIENT"},
}

func TestEachProxyRecipeFindsTheClient(t *testing.T) {
	tested := 0
	for _, block := range pages(t, "docs/en/keys-and-proxies.md")[0].Blocks {
		if block.Language != "yaml" {
			continue
		}
		arrives := platforms[block.Section]
		require.NotEmpty(t, arrives, block.Section)
		cfg, err := config.Parse(block.Section, []byte(block.Code))
		require.NoError(t, err)
		for _, client := range []string{"198.51.100.7", "2001:db8::7"} {
			r := httptest.NewRequest(http.MethodGet, "/", http.NoBody)
			r.RemoteAddr = arrives[0]
			for _, header := range arrives[1:] {
				name, value, _ := strings.Cut(strings.ReplaceAll(header, "CLIENT", client), ": ")
				r.Header.Set(name, value)
			}
			assert.Equal(t, client, fmt.Sprint(ratelimit.ClientIP(limittest.FromConfig(t, cfg).Engine, r)), block.Section)
		}
		tested++
	}
	assert.Len(t, platforms, tested)
}
