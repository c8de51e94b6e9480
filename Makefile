# Every module in go.work, as package patterns.
PACKAGES = $(shell go list -m -f '{{.Dir}}/...')

# -count=1 because Go's test cache cannot see the servers or the programs that
# the e2e tests build. -parallel because those tests mostly wait.
TESTFLAGS ?= -race -count=1 -parallel=8 -timeout=15m

.PHONY: test test-oldest vet lint

# TENURE_FISSION_CRDS may name a folder with Fission's real CRDs.
test:
	assets=$$(bash hack/testbins.sh) && KUBEBUILDER_ASSETS="$$assets" \
	  TENURE_FISSION_CRDS="$(abspath $(TENURE_FISSION_CRDS))" go test $(TESTFLAGS) $(PACKAGES)

# The root module alone, on the oldest client-go that it supports.
test-oldest:
	GOWORK=off go test $(TESTFLAGS) ./...

vet:
	go vet $(PACKAGES)

lint:
	lint=$$(bash hack/golangci-lint.sh) && "$$lint" run $(PACKAGES)
