# Every module in go.work, as package patterns.
PACKAGES = $(shell go list -m -f '{{.Dir}}/...')

# -count=1 because Go's test cache cannot see the servers or the programs that
# the e2e tests build. -parallel because those tests mostly wait.
TESTFLAGS ?= -race -count=1 -parallel=8 -timeout=30m

# TENURE_FISSION_CRDS may name a folder with Fission's real CRDs. Its path is made
# absolute, because tests run in their own package's folder.
override TENURE_FISSION_CRDS := $(abspath $(TENURE_FISSION_CRDS))
export TENURE_FISSION_CRDS

.PHONY: test test-oldest test-install test-released test-alerts repin vet lint bench bench-cluster bench-memory soak

# e2e goes first, so that the other packages run while it waits for its servers.
test:
	assets=$$(bash hack/testbins.sh) && KUBEBUILDER_ASSETS="$$assets" go test $(TESTFLAGS) ./e2e $(PACKAGES)

# Outside the workspace, each module gets the oldest client-go or
# controller-runtime that it supports.
test-oldest:
	GOWORK=off go test $(TESTFLAGS) ./...
	GOWORK=off go -C adapters/controllerruntime test $(TESTFLAGS) ./...

# go get of HEAD, not of the working tree.
test-install:
	bash hack/goget.sh

# It needs the git history, from which it takes the release that hack/released names.
test-released:
	bash hack/released.sh

# The alerting rules, on series that the tests make up.
test-alerts:
	promtool=$$(bash hack/promtool.sh) && "$$promtool" check rules adapters/prommetrics/alerts.yaml && \
	  "$$promtool" test rules adapters/prommetrics/testdata/alerts_test.yaml

# COMMIT defaults to HEAD.
repin:
	bash hack/repin.sh $(COMMIT)

vet:
	go build $(PACKAGES)
	go vet $(PACKAGES)

# A cache for each checkout. A shared one replays findings under another
# checkout's paths, and loses their nolint comments once that is deleted.
lint:
	lint=$$(bash hack/golangci-lint.sh) && GOLANGCI_LINT_CACHE="$(CURDIR)/bin/lint-cache" "$$lint" run $(PACKAGES)

bench: bench-cluster bench-memory

# BENCHFLAGS takes the flags of e2e/bench, such as -workload=real -real-namespaces=3000,
# or -workload=empty -namespaces=10000.
bench-cluster:
	assets=$$(bash hack/testbins.sh) && KUBEBUILDER_ASSETS="$$assets" go run ./e2e/bench $(BENCHFLAGS)

bench-memory:
	go test -run='^$$' -bench=. -count=3 -p=1 ./lifecycle ./informerset ./adapters/fission/router ./adapters/fission/deployer \
	  ./adapters/controllerruntime ./adapters/controllerruntime/internal/fair

# Five to ten minutes. SOAKFLAGS takes the flags of e2e/soak.
soak:
	assets=$$(bash hack/testbins.sh) && KUBEBUILDER_ASSETS="$$assets" go run ./e2e/soak $(SOAKFLAGS)
