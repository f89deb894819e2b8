GOLANGCI_LINT_VERSION := v2.15.0

TOOLS   := $(CURDIR)/.tools
LINT    := $(TOOLS)/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
MODULES  = $(shell go list -m -f '{{.Dir}}')

.PHONY: run test lint tidy

## run: start the example server on loopback; ARGS='-framework echo' passes flags
run:
	go run ./examples/server -config examples/server/limits.yaml $(ARGS)

## test: all tests under the race detector, then those that count allocations and memory
test:
	go test -race work
	go test -run 'Allocations|Footprint' ./core ./gin ./echo ./nethttp

## lint: go vet and golangci-lint on every module, tests included
lint: $(LINT)
	go vet work
	$(LINT) run $(addsuffix /...,$(MODULES))

$(LINT):
	GOWORK=off GOBIN=$(dir $@) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

## tidy: bring every go.mod and go.sum up to date
tidy:
	@set -e; for module in $(MODULES); do (cd $$module && GOWORK=off go mod tidy); done
