package replay

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/cmd/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/core/config"
)

var noon = time.Date(2030, 3, 9, 12, 0, 0, 0, time.UTC)

func line(second int, client, user, request string, status int) string {
	return fmt.Sprintf("%s - %s [%s] \"%s HTTP/1.1\" %d 512 \"https://example.com/\" \"Mozilla/5.0 (X11; Linux x86_64)\"\n",
		client, user, noon.Add(time.Duration(second)*time.Second).Format("02/Jan/2006:15:04:05 -0700"), request, status)
}

func run(t testing.TB, file string, log io.Reader) *Report {
	cfg, err := config.Parse("limits.yaml", []byte(file))
	require.NoError(t, err)
	report, err := Run(cfg, "", []accesslog.Source{{Name: "access.log", Reader: log}}, accesslog.Format{})
	require.NoError(t, err)
	return report
}

func TestPeaksIncludeWhatWasRejected(t *testing.T) {
	var log strings.Builder
	for client := 1; client <= 100; client++ { // client n sends n requests in each of two minutes
		for _, second := range []int{0, 60} {
			log.WriteString(strings.Repeat(line(second, fmt.Sprint("192.0.2.", client), "-", "GET /a/7", 200), client))
		}
	}
	r := run(t, "{policies: {p: 90/minute}, routes: {'GET /a/{id}': p}}", strings.NewReader(log.String()))
	want := Count{Requests: 2 * 5050, Rejected: 2 * 55}
	assert.Equal(t, want, r.Count)
	assert.Equal(t, []Named{{"GET /a/{id}", want}}, r.Routes)
	assert.Equal(t, Named{"p", want}, r.Policies[0].Named)
	assert.Equal(t, Peak{Median: 50, P99: 99, Max: 100}, r.Policies[0].Peak)
	assert.Equal(t, Named{"192.0.2.100", Count{200, 20}}, r.Clients[0].Named)
}

func TestWhatALogSupplies(t *testing.T) {
	const a, b = "192.0.2.1", "192.0.2.2"
	times := strings.Repeat
	for name, c := range map[string]struct {
		file, log string
		rejected  int
		caveat    string
	}{
		"the user is the identity": {"default: {rate: 2/hour, key: identity}", times(line(0, a, "ann", "GET /", 200)+line(0, b, "ann", "GET /", 200), 2), 2, ""},
		"unless it got a 401":      {"default: {rate: 2/hour, key: identity}", times(line(0, a, "ann", "GET /", 401), 4) + line(0, a, "ann", "GET /", 200), 0, ""},
		"a log without users":      {"routes: {/: {rate: 2/hour, key: identity}}", times(line(0, a, "-", "GET /", 200), 4), 0, "no line names a user"},
		"the status":               {"default: {rate: 2/hour, countStatus: 401}", times(line(0, a, "-", "GET /", 200), 5) + times(line(0, a, "-", "GET /", 401), 3), 1, ""},
		"no status":                {"default: {rate: 2/hour, countStatus: 401}", times(line(0, a, "-", "GET /", 0), 3), 1, ""},
		"a query key":              {"default: {rate: 1/hour, key: 'query:k'}", line(0, a, "-", "GET /?k=1", 200) + times(line(0, a, "-", "GET /?k=2", 200), 2), 1, ""},
		"no header key":            {"default: {rate: 1/hour, key: 'header:X-Key'}", times(line(0, a, "-", "GET /", 200), 3), 0, "does not show its key"},
		"no routes for a key":      {"default: {rate: 1/hour, key: endpoint}", line(0, a, "-", "GET /a", 200) + line(0, a, "-", "GET /b", 200), 1, "does not show routes"},
		"or below a prefix":        {"routes: {/*: 1/hour}", line(0, a, "-", "GET /a", 200), 0, "does not show routes"},
		"a shadow rejects nothing": {"default: {rate: 1/hour, shadow: true}", times(line(0, a, "-", "GET /", 200), 3), 0, ""},
		"an exempt address":        {"{default: 1/hour, exempt: {ips: " + a + "}}", times(line(0, a, "-", "GET /", 200)+line(0, b, "-", "GET /", 200), 3), 2, ""},
		"a trusted proxy": {"{default: 1/hour, trustedProxies: " + a + "}",
			strings.TrimSpace(line(0, a, "-", "GET /", 200)) + " \"" + b + "\"\n" + line(0, a, "-", "GET /", 200) + line(0, b, "-", "GET /", 200), 1, ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := run(t, c.file, strings.NewReader(c.log))
			assert.Equal(t, c.rejected, r.Rejected)
			assert.Equal(t, c.caveat != "", len(r.NotJudged) > 0)
			assert.Contains(t, fmt.Sprint(r.NotJudged), c.caveat)
			require.NoError(t, r.WriteHTML(io.Discard))
		})
	}
}

func TestTimelineKeepsItsSizeAndItsSum(t *testing.T) {
	var tl timeline
	for i := range int64(10_000) {
		tl.add(noon.Unix()+7+i*i, i%4 == 0)
	}
	var sum Count
	for _, b := range tl.buckets {
		sum.Requests, sum.Rejected = sum.Requests+b.Requests, sum.Rejected+b.Rejected
	}
	assert.Equal(t, Count{10_000, 2500}, sum)
	assert.LessOrEqual(t, len(tl.buckets), maxBuckets)
	assert.Greater(t, len(tl.buckets), maxBuckets/5)
}

// BenchmarkReplay reports lines a second, and the heap when the last one is read.
func BenchmarkReplay(b *testing.B) {
	for name, file := range map[string]string{
		"one policy": "default: 100/minute",
		"two stages": `
policies: {perIp: 100/minute, perUser: {rate: 1000/day, key: identity}, login: {rate: 5/15m, countStatus: 401}}
default: [perIp, perUser]
routes: {POST /login: [perIp, login], "GET /users/{id}": 5/second; 100/hour, /static/*: off}`,
	} {
		for _, lines := range []int{200_000, 2_000_000} {
			b.Run(fmt.Sprintf("%s/%d lines", name, lines), func(b *testing.B) {
				log, heap := traffic(lines), &heapAtEOF{}
				for b.Loop() {
					run(b, file, io.MultiReader(bytes.NewReader(log), heap))
				}
				b.ReportMetric(float64(lines*b.N)/(b.Elapsed()-heap.took).Seconds(), "lines/s")
				b.ReportMetric(float64(heap.bytes-uint64(cap(log)))/(1<<20), "MiB")
			})
		}
	}
}

// traffic is from 10,000 clients, with a third of the requests by users.
func traffic(lines int) (log []byte) {
	random := rand.New(rand.NewPCG(1, 1))
	requests := []string{"GET /api/me?x=1", "GET /api/orders", "GET /users/7", "GET /", "POST /login", "GET /static/app.js"}
	for i := range lines {
		client, kind, user := random.IntN(10_000), random.IntN(len(requests)), "-"
		if kind < 2 {
			user = fmt.Sprint("user", client)
		}
		log = append(log, line((i-random.IntN(20))/500, fmt.Sprintf("198.51.%d.%d", client/256, client%256), user, requests[kind], 200)...)
	}
	return log
}

type heapAtEOF struct {
	bytes uint64
	took  time.Duration
}

func (h *heapAtEOF) Read([]byte) (int, error) {
	began := time.Now()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	h.bytes, h.took = stats.HeapAlloc, h.took+time.Since(began)
	return 0, io.EOF
}

func TestLogsThatAreEasyToMisread(t *testing.T) {
	for name, want := range map[string]struct {
		requests, rejected, clients int
		note                        string
	}{
		"gin": {3, 1, 2, "no zone"}, "echo": {2, 1, 1, ""}, "hostname": {3, 0, 3, "name a host"}, "off-route": {5, 1, 1, ""},
		"traefik-behind-lb": {2, 0, 2, ""}, "caddy-xff": {2, 0, 2, ""}, "vhost-is-address": {2, 0, 2, ""},
		"only-proxy-no-warning": {2, 1, 1, "Every client is a trusted proxy"},
	} {
		file, err := os.ReadFile("testdata/" + name + ".yaml")
		if err != nil {
			file, _ = os.ReadFile("testdata/limits.yaml")
		}
		log, err := os.ReadFile("testdata/" + name + ".log")
		require.NoError(t, err)
		r, inTables := run(t, string(file), bytes.NewReader(log)), 0
		for _, route := range r.Routes {
			inTables += route.Requests
		}
		assert.Equal(t, []int{want.requests, want.requests, want.rejected, want.clients, 0}, []int{r.Requests, inTables, r.Rejected, r.Policies[0].Clients, r.Unreadable}, name)
		assert.Contains(t, strings.Join(r.Notes, ""), want.note, name)
		assert.Equal(t, want.note == "", len(r.Notes) == 0, name)
	}
}

func TestManyUnreadableLinesGetANote(t *testing.T) {
	r := run(t, "default: 1/minute", strings.NewReader("hello\nworld\n"+line(0, "192.0.2.1", "-", "GET /", 200)))
	assert.Equal(t, []string{"2 of 3 lines are unreadable and left out of all figures, most often as it is in no known format."}, r.Notes)
}

func TestPeaksFollowThePolicysCalendar(t *testing.T) {
	const hour = 3600
	// Midnight in Tokyo is three hours after noon in UTC, so each of its days has two requests.
	var log string
	for _, second := range []int{0, 2 * hour, 4 * hour, 5 * hour} {
		log += line(second, "192.0.2.1", "-", "GET /", 200)
	}
	r := run(t, "default: {rate: 2/day, align: true, timezone: Asia/Tokyo}", strings.NewReader(log))
	assert.Zero(t, r.Rejected)
	assert.EqualValues(t, 2, r.Policies[0].Peak.Max)
}

func TestAPolicyThatIsLeftOutIsNotJudgedInPart(t *testing.T) {
	for _, policy := range []string{"key: identity, settle: true", "key: identity, countStatus: 401", "key: 'header:X-Key', countStatus: 401"} {
		r := run(t, "default: {rate: 2/hour, "+policy+"}", strings.NewReader(line(0, "192.0.2.1", "-", "GET /", 429)))
		require.Len(t, r.NotJudged, 1, policy)
		assert.Contains(t, r.NotJudged[0].Reason, "left out:", policy)
	}
}

func TestAMisspeltPlanIsNoted(t *testing.T) {
	cfg, err := config.Parse("limits.yaml", []byte("default: {rate: 1/hour, key: identity, plans: {premium: 9/hour}}"))
	require.NoError(t, err)
	log := accesslog.Source{Name: "access.log", Reader: strings.NewReader(line(0, "192.0.2.1", "ann", "GET /", 200))}
	r, err := Run(cfg, "premum", []accesslog.Source{log}, accesslog.Format{})
	require.NoError(t, err)
	assert.Contains(t, strings.Join(r.Notes, ""), `did you mean "premium"?`)
}

func TestAClientOnAUnixSocketHasNoAddress(t *testing.T) {
	r := run(t, "default: 1/hour", strings.NewReader(strings.Repeat(line(0, "unix:", "-", "GET /", 200), 2)))
	assert.Equal(t, "no address", r.Clients[0].Name)
}
