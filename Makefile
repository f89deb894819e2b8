GOLANGCI_LINT_VERSION := v2.15.0

TOOLS   := $(CURDIR)/.tools
LINT    := $(TOOLS)/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
MODULES  = $(shell go list -m -f '{{.Dir}}')
LIBRARY := core core/pgstore core/cmd/ratelimit core/otelmetrics core/prommetrics gin echo echo/echo5 nethttp grpc legacy

FUZZTIME ?= 3m
SOAKTIME ?= 10m
SERVERS  := redis-server=6.2.6 redis-server=8.8.0 valkey-server=9.1.0
POSTGRESQLS := 9.5.3 18.6

export PATH := $(PATH):$(TOOLS)/bin:/usr/sbin

.PHONY: run test test-slow test-scale test-footprint servers test-servers test-install test-oldest test-modules bench fuzz soak lint tidy pin dist release pictures

## run: start the example server on loopback; ARGS='-framework echo' passes flags
run:
	go run ./examples/server -config examples/server/limits.yaml $(ARGS)

## test: the tests, under the race detector; lint does the vetting. Go's cache would miss a change to the manual
test: servers
	go test -count=1 -race -vet=off -parallel 16 $$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' work)

## test-slow: the tests that wait for a network or a browser, and those of the alerts
test-slow: servers
	@scripts/need chromium chromium chromium chromium
	@scripts/need promtool prometheus prometheus prometheus
	promtool test rules core/prommetrics/testdata/alerts_test.yaml
	go test -count=1 -race -vet=off -timeout 20m -tags slow -parallel 200 -run "^($$(grep -rl '^//go:build slow' --include='*_test.go' . | xargs sed -n 's/^func \(Test[A-Za-z0-9]*\).*/\1/p' | paste -sd'|'))$$" \
		$$(grep -rl '^//go:build slow' --include='*_test.go' . | xargs dirname | sort -u)

## test-scale: a million clients in an outage and in PostgreSQL, 100,000 slots, and fleets; one at a time, and without the race detector
test-scale: servers
	go test -count=1 -vet=off -tags scale -p 1 -run 'TestAMillion|TestAHundredThousandSlots|Fleet' ./core/redisstore ./core/pgstore

## test-footprint: the tests of allocations and heap, which need a second build without the race detector
test-footprint:
	go test -vet=off -run 'Allocations|Footprint' ./core ./gin ./echo ./echo/echo5 ./nethttp

servers:
	@scripts/need redis-server redis-server redis redis-server
	@scripts/need memcached memcached memcached memcached
	@scripts/need lua5.4 lua5.4 lua@5.4 lua=5.4
	@scripts/need nginx nginx-light nginx nginx
	@ls /usr/lib/postgresql/*/bin/postgres >/dev/null 2>&1 || scripts/need postgres postgresql postgresql postgresql
	@scripts/need pgbouncer pgbouncer pgbouncer pgbouncer
	@scripts/need pkill procps proctools procps-ng

## test-servers: the stores' tests on the oldest and newest Redis and PostgreSQL, and on Valkey; needs micromamba
test-servers: servers
	@command -v micromamba >/dev/null || { echo "micromamba is missing; install it to fetch the servers from conda-forge" >&2; exit 1; }
	@set -e; for server in $(SERVERS); do \
		echo "== $$server"; dir=$(TOOLS)/$$(echo $$server | tr = -); \
		[ -d $$dir ] || micromamba create -y -q -p $$dir -c conda-forge $$server; \
		CI=true REDIS_SERVER=$$dir/bin/$${server%=*} go test -count=1 -timeout 20m -tags slow ./core/redisstore; \
	done
	@set -e; for version in $(POSTGRESQLS); do \
		echo "== postgresql=$$version"; dir=$(TOOLS)/postgresql-$$version; \
		[ -d $$dir ] || micromamba create -y -q -p $$dir -c conda-forge postgresql=$$version; \
		CI=true POSTGRES=$$dir/bin/postgres go test -count=1 ./core/pgstore; \
	done

## test-install: install each adapter and the command as a user would
test-install:
	go test -count=1 ./tools/install -install

## test-oldest: the modules on the oldest libraries that they allow; in the workspace they get the newest
test-oldest: servers
	@set -e; for module in gin echo echo/echo5 grpc core/prommetrics core/otelmetrics; do scripts/alone $$module test ./...; done
	scripts/alone core test ./kvstore
	scripts/alone core test -tags slow -run 'TestSuite$$|TestOutages$$|Cluster|Sentinel|Primary|TLS|Repl(y|ies)|Connections' ./redisstore

## test-modules: each module's tests without the workspace
test-modules: servers
	@set -e; for module in $(MODULES); do scripts/alone $$module test ./...; done

## bench: this limiter beside its peers, then the replay; ARGS='-only Redis' picks sections
bench: servers
	go run ./examples/bench $(ARGS)
	$(if $(ARGS),,go test -run '^$$' -bench Replay -benchtime 3x ./core/cmd/ratelimit/internal/replay)

## fuzz: each fuzz target for FUZZTIME
fuzz:
	@set -e; grep -ro '^func Fuzz[A-Za-z]*' --include='*_test.go' core | while IFS=': ' read -r file _ target; do \
		echo "== $$target"; go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) ./$$(dirname $$file); \
	done

## soak: two servers on one Redis, under load and trouble for SOAKTIME
soak: servers
	go test -count=1 -timeout 0 -v -run TestSoak ./examples/server -soak $(SOAKTIME)

## lint: go vet and golangci-lint on every module, tests included; and each go.mod has to stand alone
lint: $(LINT)
	go vet -tags slow,scale work
	@set -e; for module in $(MODULES); do scripts/alone $$module mod tidy -diff; done
	scripts/pin --check
	@before=$$(cksum go.work.sum); go doc ./core Engine >/dev/null; go list -m all >/dev/null; \
		[ "$$before" = "$$(cksum go.work.sum)" ] || { echo "go doc has changed go.work.sum; run make tidy" >&2; exit 1; }
	$(LINT) run $(addsuffix /...,$(MODULES))

$(LINT):
	GOWORK=off GOBIN=$(dir $@) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

## tidy: bring every go.mod and go.sum up to date, and fill go.work.sum, so that no go command has to add to it
tidy:
	@set -e; for module in $(MODULES); do scripts/alone $$module mod tidy; done
	rm -f go.work.sum && go mod download && go list -m all >/dev/null

## pin: have the command require core and pgstore as they are at HEAD
pin:
	scripts/pin

## dist: the library's modules as a file proxy, at VERSION or else at one made of the time
dist:
	rm -rf dist
	go run ./tools/dist dist $(or $(VERSION),v0.0.0-dev.$(shell date +%s)) $(LIBRARY)
	@echo 'To install from it: export GOPROXY=file://$(CURDIR)/dist,$$(go env GOPROXY) GONOSUMDB=github.com/ratelimit/ratelimit'

## release: require the siblings at VERSION, commit, and tag each module locally
release:
	@scripts/release '$(VERSION)' $(LIBRARY)

## pictures: redraw the manual's picture of the algorithms
pictures:
	go run ./tools/pictures >docs/algorithms.svg
