// Saas is an API on Gin with three plans, limited per user and billed per
// organisation. With REDIS_URL or DATABASE_URL set, all its servers share the quotas.
package main

import (
	"cmp"
	"crypto/rand"
	_ "embed"
	"fmt"
	"net/http"
	"os"
	_ "time/tzdata" // for a container without zone files

	"github.com/gin-gonic/gin"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/pgstore"
	"github.com/ratelimit/ratelimit/core/prommetrics"
	"github.com/ratelimit/ratelimit/core/redisstore"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
	ratelimit "github.com/ratelimit/ratelimit/gin"
)

//go:embed limits.yaml
var limits []byte

type app struct {
	secret  []byte
	metrics *prommetrics.Metrics
	// notify stands in for a mail to the customer.
	notify func(message string)
}

func main() { demo.Main(run) }

func run() error {
	a := app{secret: []byte(cmp.Or(os.Getenv("JWT_SECRET"), rand.Text())), metrics: prommetrics.New(), notify: func(message string) { fmt.Println(message) }}
	cfg, err := config.Parse("limits.yaml", limits)
	if err != nil {
		return err
	}
	a.observe(&cfg)
	if url := os.Getenv("REDIS_URL"); url != "" {
		cfg.Store = redisstore.Store{URL: url}
	}
	if url := os.Getenv("DATABASE_URL"); url != "" {
		cfg.Store = pgstore.Store{URL: url}
	}
	token, err := a.sign(core.Identity{ID: "ann", Attrs: map[string]string{"org": "acme"}})
	if err != nil {
		return err
	}
	other, err := a.sign(core.Identity{ID: "bob", Plan: "enterprise", Attrs: map[string]string{"org": "globex"}})
	if err != nil {
		return err
	}
	return demo.Run(cfg, a.routes, fmt.Sprintf("TOKEN=%s\nENTERPRISE=%s\n", token, other)+`curl -i -H "Authorization: Bearer $TOKEN" %[1]s/api/items
curl -H "Authorization: Bearer $TOKEN" %[1]s/usage
curl -H "Authorization: Bearer $ENTERPRISE" %[1]s/usage
curl %[1]s/metrics`)
}

func (a app) observe(cfg *core.Config) {
	cfg.Observer = a.metrics.Observer()
	cfg.Observer.Threshold = func(e core.Event) {
		a.notify(fmt.Sprintf("%s has used %d%% of its %s quota", e.Client.Attrs["org"], e.Percent, e.Policy))
	}
}

// markOverage tells a customer that the request costs extra.
func markOverage(c *gin.Context) {
	for _, q := range ratelimit.Overage(c) {
		c.Header("Overage", fmt.Sprint(q.Used-q.Limit))
	}
}

func (a app) routes(engine *core.Engine) (http.Handler, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(a.metrics.Collector(engine))

	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	r.Use(gin.Recovery(), ratelimit.Gin(engine))
	r.GET("/metrics", gin.WrapH(promhttp.HandlerFor(registry, promhttp.HandlerOpts{})))

	private := r.Group("/", a.authenticate, ratelimit.GinAfterAuth(engine, identity), markOverage)
	private.GET("/api/items", func(c *gin.Context) { c.JSON(http.StatusOK, []string{"anvil", "rocket"}) })
	private.POST("/api/reports", func(c *gin.Context) { c.Status(http.StatusAccepted) })
	private.GET("/usage", func(c *gin.Context) { usage(engine, c) })
	return r, ratelimit.Verify(engine, r)
}

// usage shows the quotas without spending them.
func usage(engine *core.Engine, c *gin.Context) {
	d, err := engine.Peek(c.Request.Context(), core.Subject{Identity: identity(c), Request: c.Request}, "daily", "monthly")
	if err != nil || d.Outcome == core.FailedOpen || d.Outcome == core.Unavailable {
		c.Status(http.StatusServiceUnavailable)
		return
	}
	report := map[string]map[string]int64{}
	for q := range d.Quotas() {
		if q.Local { // this server's own count may lack all that the customer has used
			c.Status(http.StatusServiceUnavailable)
			return
		}
		report[q.Name] = map[string]int64{"limit": q.Limit, "used": q.Used, "resetSeconds": int64(q.Reset.Seconds())}
	}
	c.JSON(http.StatusOK, report)
}
