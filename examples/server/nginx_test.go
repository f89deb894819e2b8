package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

// All test clients are on loopback, so nginx takes the header Client as their
// address. It logs that, and appends it to whatever they forge.
const nginxConfig = `
daemon off; master_process off; pid nginx.pid; events {}
http {
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  set_real_ip_from 127.0.0.1; real_ip_header Client;
  access_log access.log combined;
  server {
    listen 127.0.0.1:%s;
    location / { proxy_pass %s; proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; }
  }
}`

func TestReplayPredictsWhatNginxSent(t *testing.T) {
	limits := e2e.File(t, "limits.yaml", `
trustedProxies: 127.0.0.1
policies: {perIp: 30/hour, login: {rate: 3/hour, countStatus: 401}}
default: perIp
routes: {POST /login: [perIp, login], "GET /users/{id}": 5/hour, /healthz: off}`)
	backend, dir := e2e.Start(t, e2e.Build(t, "."), "-config", limits), t.TempDir()
	nginx := e2e.StartDaemon(t, "nginx", func(port string) []string {
		return []string{"-p", dir, "-e", "stderr", "-c", e2e.File(t, "nginx.conf", fmt.Sprintf(nginxConfig, port, backend))}
	})

	const requests = 300
	random, rejected := rand.New(rand.NewPCG(1, 1)), map[string]int{}
	for i := range requests {
		client := []string{"192.0.2.1", "192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2"}[random.IntN(5)]
		method, path, body := http.MethodGet, []string{"/ping", "/healthz", "/nowhere", fmt.Sprint("/users/", i), "/login"}[random.IntN(5)], ""
		if path == "/login" {
			method, body = http.MethodPost, []string{"password=secret", "password=wrong"}[random.IntN(2)]
		}
		if e2e.Send(t, method, "http://"+nginx.Addr+path, body, "Client: "+client, fmt.Sprint("X-Forwarded-For: 198.51.100.", i%256)).Status == 429 {
			rejected[strings.NewReplacer("::1", "::/64", "::2", "::/64").Replace(client)]++
		}
	}
	require.Len(t, rejected, 3)
	log := filepath.Join(dir, "access.log")
	require.Eventually(t, func() bool {
		text, _ := os.ReadFile(log)
		return strings.Count(string(text), "\n") == requests
	}, 10*time.Second, 10*time.Millisecond)

	out, err := e2e.Command(e2e.Build(t, "github.com/ratelimit/ratelimit/core/cmd/ratelimit"), "replay", limits, log, "--json").Output()
	require.NoError(t, err)
	var report struct {
		Requests, Rejected, Logged429, Unreadable int
		Clients                                   []struct {
			Name     string
			Rejected int
		}
	}
	require.NoError(t, json.Unmarshal(out, &report))
	predicted := map[string]int{}
	for _, client := range report.Clients {
		predicted[client.Name] = client.Rejected
	}
	assert.Equal(t, rejected, predicted)
	assert.Equal(t, []int{requests, report.Logged429, 0}, []int{report.Requests, report.Rejected, report.Unreadable})
}
