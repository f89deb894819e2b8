package ratelimit_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
	ratelimit "github.com/ratelimit/ratelimit/grpc"
)

// onlyHTTP are the examples that need a path's parameters or spellings, a query, a URL's host,
// another method, a status or a header that gRPC lacks, or Limit.
var onlyHTTP = []string{
	"a rule replaces the default and covers every value of a parameter",
	"the most specific rule wins",
	"no spelling of a path escapes its rule",
	"below a catch-all, rules match the path",
	"unknown paths and methods count as one endpoint",
	"a path parameter is a key, by the rule's name or the router's, in any spelling",
	"a query key falls back to the address when it is missing or empty",
	"Limit is a stage of its own, and ignores off",
	"two Limits on one route keep their own counts, and earlier charges stand",
	"Limit knows the identity",
	"a policy is charged once however many middlewares name it",
	"a class of statuses counts",
	"a host has one spelling",
	"any method has one quota under a rule that names none",
	"any method has one quota under Limit, and under an endpoint key",
	"a spelling that some routers take for a rule's gets that rule too, and never off",
	"a rule with a final slash covers the catch-all that it names",
	"a rule may have escapes",
	"names in one header differ, ignoring case",
	"a twin keeps its name in a rejection",
	"ietf-12 has a and w",
}

var statuses = map[codes.Code]int{
	codes.OK: 200, codes.InvalidArgument: 400, codes.Unauthenticated: 401, codes.PermissionDenied: 403, codes.NotFound: 404,
	codes.ResourceExhausted: 429, codes.Internal: 500, codes.Unavailable: 503,
}

func TestExamples(t *testing.T) {
	bothKinds(t, func(t *testing.T, suffix string) {
		toMethod := strings.NewReplacer("GET ", "POST ", "/ping", "/test.Public/Ping"+suffix, "/login", "/test.Public/Login"+suffix, "/search", "/test.Public/Search"+suffix,
			"/admin/users", "/test.Admin/Users"+suffix, "/admin/logs", "/test.Admin/Logs"+suffix, "/admin/*", "/test.Admin/*",
			"/api/me", "/test.API/Me"+suffix, "/api/export", "/test.API/Export"+suffix)
		adapter := func(app limittest.App) (http.Handler, error) {
			cfg, rules := app.Engine.Config(), map[string]core.List{}
			for rule, list := range cfg.Routes {
				rules[toMethod.Replace(rule)] = list
			}
			cfg.Routes = rules
			if err := app.Engine.Reload(cfg); err != nil {
				return nil, err
			}
			server := newServer(replyAsTold, interceptors(app.Engine)...)
			return asHTTP(connect(t, server), toMethod), ratelimit.Verify(app.Engine, server)
		}
		limittest.TestExamplesExcept(t, adapter, func(*testing.T) store.Store { return memstore.Store{} }, onlyHTTP...)
	})
}

func replyAsTold(ctx context.Context) error {
	if cost, err := strconv.ParseInt(first(ctx, "test-settle"), 10, 64); err == nil {
		if err := ratelimit.Settle(ctx, cost); err != nil {
			return err
		}
	}
	for code, httpStatus := range statuses {
		if first(ctx, "test-reply") == fmt.Sprint(httpStatus) {
			return status.Error(code, "as told")
		}
	}
	return nil
}

// asHTTP makes a call of each of the examples' requests, and a response of its outcome.
func asHTTP(c client, toMethod *strings.Replacer) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		pairs := []string{"test-peer", r.RemoteAddr}
		for name, lines := range r.Header {
			for _, line := range lines {
				pairs = append(pairs, name, line)
			}
		}
		s, trailer := c.call(r.Context(), toMethod.Replace(r.URL.Path), pairs...)
		for name, lines := range trailer {
			w.Header()[http.CanonicalHeaderKey(name)] = lines
		}
		violated := []string{}
		for _, detail := range s.Details() {
			failure, _ := detail.(*errdetails.QuotaFailure)
			for _, violation := range failure.GetViolations() {
				violated = append(violated, violation.GetSubject())
			}
		}
		w.WriteHeader(cmp.Or(statuses[s.Code()], http.StatusNotImplemented))
		_ = json.NewEncoder(w).Encode(map[string][]string{"violated-policies": violated}) // the writer is a recorder
	}
}
