// Worker sends a batch of webhooks all at once. Transport paces them to the receiver's rate,
// and holds them back for as long as that asks in a 429.
package main

import (
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
	ratelimit "github.com/ratelimit/ratelimit/nethttp"
)

//go:embed limits.yaml
var limits []byte

var (
	file   = flag.String("config", "", "a policy file (default: the limits.yaml built in)")
	vendor = flag.String("vendor", "", "the receiver's URL (default: a local server that prints each call)")
	calls  = flag.Int("calls", 15, "the number of calls")
)

func main() { demo.Main(run) }

func run() error {
	cfg, err := demo.Load(*file, limits)
	if err != nil {
		return err
	}
	engine, err := core.New(cfg)
	if err != nil {
		return err
	}
	defer engine.Close()
	if *vendor == "" {
		local := httptest.NewServer(busyReceiver())
		defer local.Close()
		*vendor = local.URL
	}

	client := &http.Client{Transport: ratelimit.Transport(engine, nil, "vendor"), Timeout: time.Minute}
	errs := make([]error, *calls)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { errs[i] = deliver(client, fmt.Sprint(*vendor, "/jobs/", i)) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// deliver tries again after a 429. It need not sleep, as Transport waits out the Retry-After.
func deliver(client *http.Client, url string) error {
	const tries = 5
	for range tries {
		res, err := client.Post(url, "application/json", strings.NewReader(`{"event":"job.done"}`))
		if err != nil {
			return err
		}
		if err := res.Body.Close(); err != nil || res.StatusCode != http.StatusTooManyRequests {
			return err
		}
	}
	return fmt.Errorf("%s is still busy after %d tries", url, tries)
}

// busyReceiver prints each call, and answers the fifth with a 429.
func busyReceiver() http.HandlerFunc {
	var received atomic.Int64
	return func(w http.ResponseWriter, r *http.Request) {
		status := http.StatusOK
		if received.Add(1) == 5 {
			status = http.StatusTooManyRequests
			w.Header().Set("Retry-After", "2")
		}
		w.WriteHeader(status)
		fmt.Println(time.Now().Format(time.StampMilli), r.URL.Path, status)
	}
}
