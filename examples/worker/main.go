// Worker sends a batch of calls all at once, and Transport paces them to a vendor's rate.
package main

import (
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
	ratelimit "github.com/ratelimit/ratelimit/nethttp"
)

//go:embed limits.yaml
var limits []byte

var (
	file   = flag.String("config", "", "a policy file (default: the limits.yaml built in)")
	vendor = flag.String("vendor", "", "the vendor's URL (default: a local server that prints each call)")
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
		local := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			fmt.Println(time.Now().Format(time.StampMilli), r.URL.Path)
		}))
		defer local.Close()
		*vendor = local.URL
	}

	client := &http.Client{Transport: ratelimit.Transport(engine, nil, "vendor"), Timeout: time.Minute}
	errs := make([]error, *calls)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { errs[i] = call(client, fmt.Sprint(*vendor, "/jobs/", i)) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

func call(client *http.Client, url string) error {
	res, err := client.Get(url)
	if err != nil {
		return err
	}
	return res.Body.Close()
}
