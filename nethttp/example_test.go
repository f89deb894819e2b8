package ratelimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/ratelimit/ratelimit/core"
	ratelimit "github.com/ratelimit/ratelimit/nethttp"
)

func ExampleHTTP() {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	handler := ratelimit.HTTP(core.MustRate("1/hour"))(mux)

	for range 2 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", http.NoBody))
		fmt.Println(w.Code, w.Header().Get("RateLimit-Policy"))
	}
	// Output:
	// 200 "1/hour";q=1;w=3600
	// 429 "1/hour";q=1;w=3600
}
