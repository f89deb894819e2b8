//go:build slow

package main

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

const onCallLimits = `
store: {type: redis, timeout: 2s, %s}
onStoreFailure: deny
trustedProxies: 127.0.0.1
policies:
  perIp: 1000/hour
  ping: 10/hour
  perUser: {rate: 20/hour, key: identity}
  login: {rate: 3/hour, countStatus: 401, ban: 2h}
default: [perIp, perUser]
routes: {GET /ping: ping, POST /login: login, /admin/*: off}`

// balancerConfig ends TLS, and sends the requests to two servers in turn.
const balancerConfig = `
daemon off; master_process off; pid nginx.pid; events {}
http {
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  access_log off;
  upstream servers { server %s; server %s; }
  server {
    listen 127.0.0.1:%s ssl;
    ssl_certificate %[4]s; ssl_certificate_key %[4]s;
    location / { proxy_pass http://servers; proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; }
  }
}`

// twoServers share a store. They run in the test, so both have its adminToken.
type twoServers struct {
	t      *testing.T
	engine *core.Engine
	urls   []string
}

func startTwoServers(t *testing.T, store string) twoServers {
	s := twoServers{t: t}
	for _, framework := range []string{"gin", "nethttp"} {
		cfg, err := config.Load(e2e.File(t, "limits.yaml", fmt.Sprintf(onCallLimits, store)))
		require.NoError(t, err)
		s.engine, err = core.New(cfg)
		require.NoError(t, err)
		engine := s.engine
		t.Cleanup(func() { assert.NoError(t, engine.Close()) })
		s.urls = append(s.urls, e2e.Serve(t, engine, frameworks[framework]))
	}
	return s
}

// send makes n requests, to the servers in turn, and returns the last status.
func (s twoServers) send(n int, request, address, user string) (status int) {
	method, path, _ := strings.Cut(request, " ")
	for i := range n {
		status = e2e.Send(s.t, method, s.urls[i%2]+path, "", "X-Forwarded-For: "+address, "Authorization: Bearer "+user).Status
	}
	return status
}

// behindNginx returns the URL of a balancer in front of them.
func (s twoServers) behindNginx() string {
	lender := httptest.NewTLSServer(http.NotFoundHandler()) // of a certificate for 127.0.0.1
	lender.Close()
	certificate := lender.TLS.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	require.NoError(s.t, err)
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]})
	text = append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	pemFile := e2e.File(s.t, "server.pem", string(text))

	host := func(i int) string { return strings.TrimPrefix(s.urls[i], "http://") }
	nginx := e2e.StartDaemon(s.t, "nginx", func(port string) []string {
		conf := e2e.File(s.t, "nginx.conf", fmt.Sprintf(balancerConfig, host(0), host(1), port, pemFile))
		return []string{"-p", s.t.TempDir(), "-e", "stderr", "-c", conf}
	})
	return "https://" + nginx.Addr
}

func TestOnCallForTwoServers(t *testing.T) {
	onRedis := func(t *testing.T) twoServers { return startTwoServers(t, "url: 'redis://"+e2e.Redis(t).Addr+"'") }
	t.Run("redis", func(t *testing.T) {
		s := onRedis(t)
		s.beOnCall(s.urls[1])
	})
	t.Run("cluster", func(t *testing.T) {
		s := startTwoServers(t, "mode: cluster, url: 'redis://"+e2e.RedisCluster(t)[0].Addr+"'")
		require.Eventually(t, func() bool { return s.engine.Ping(t.Context()) == nil }, 20*time.Second, 100*time.Millisecond)
		s.beOnCall(s.urls[1])
	})
	t.Run("behind nginx with TLS", func(t *testing.T) {
		s := onRedis(t)
		s.beOnCall(s.behindNginx())
	})
}

func (s twoServers) beOnCall(url string) {
	t, b := s.t, newBrowser(s.t)
	page := url + "/admin/" + adminToken
	b.do(chromedp.Navigate(page))
	b.await("#hour", "2 servers")
	b.look("empty")

	s.makeTrouble()
	b.await("#clients", "198.51.100.7 20 ping") // both servers have rejected half
	b.await("#bans", "203.0.113.9")
	b.await("#heaviest", "192.0.2.0/24")
	b.look("busy")

	// Only the first server has rejected this export, and so only that one knows its counter.
	for _, want := range []int{202, 202, 429} {
		require.Equal(t, want, s.send(1, "POST /api/export", "198.51.100.20", "carol"))
	}
	b.await("#latest", "carol")
	b.follow(`#latest a[href*="carol"]`)
	assert.Contains(t, b.text("#quotas"), "2/hour")
	b.look("client")
	b.follow("#reset button")
	b.follow("#confirm")
	assert.Contains(t, b.text("#obstacles"), "Nothing that this page can see")
	assert.Eventually(t, func() bool { return s.send(1, "POST /api/export", "198.51.100.20", "carol") == 202 }, 5*time.Second, 100*time.Millisecond)

	b.do(chromedp.Navigate(page))
	b.follow(`#bans a`)
	b.follow(`#quotas button[value=reset]`)
	b.follow("#confirm")
	b.do(chromedp.Navigate(page))
	b.await("#bans", "None is known.")

	s.readALongList(b, page)
}

func (s twoServers) makeTrouble() {
	require.Equal(s.t, 429, s.send(30, "GET /ping", "198.51.100.7", ""))
	require.Equal(s.t, 429, s.send(6, "POST /login", "203.0.113.9", ""))
	require.Equal(s.t, 429, s.send(24, "GET /api/me", "2001:db8:1234:5678::1", "alice"))
	for host := range 100 {
		require.Equal(s.t, 200, s.send(4, "GET /users/1", fmt.Sprint("192.0.2.", host), ""))
	}
	_, err := s.engine.Block(s.t.Context(), core.Override{IP: netip.MustParsePrefix("2001:db8:abcd:ef00::/56"), For: 736 * time.Hour, By: "ops", Reason: "tries stolen cards at the checkout"})
	require.NoError(s.t, err)
	_, err = s.engine.Override(s.t.Context(), core.Override{Identity: "bob", Policy: "perUser", Rate: "500/hour", For: 24 * time.Hour, By: "support", Reason: "a migration"})
	require.NoError(s.t, err)
}

// readALongList scrolls in a list that has the focus, while it changes.
func (s twoServers) readALongList(b browser, page string) {
	block := func(identity string) {
		_, err := s.engine.Block(s.t.Context(), core.Override{Identity: identity, For: time.Hour})
		require.NoError(s.t, err)
	}
	for i := range 40 {
		block(fmt.Sprint("user", i))
	}
	b.do(chromedp.Navigate(page))
	b.await("#list", "user39")
	const list, lift = `document.querySelector("#list .scroll")`, `#list button[aria-label*="user20,"]`
	b.do(chromedp.Focus(chromedp.CSS(lift)), chromedp.Evaluate[chromedp.Void](list+".scrollTop = 300"))
	block("latecomer")
	b.await("#list", "latecomer")
	assert.True(s.t, b.holds(list+".scrollTop >= 300"))
	assert.True(s.t, b.holds(fmt.Sprintf("document.activeElement.matches(%q)", lift)))
}
