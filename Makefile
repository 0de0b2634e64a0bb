# Run `make help` for the targets.

GO ?= go
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
GOLANGCI_LINT ?= bin/golangci-lint

# What the tests run, and the Debian packages that hold it.
PROGRAMS := gcc mount losetup blkid wipefs sfdisk mkfs.ext4 mkfs.xfs mkfs.btrfs
PACKAGES := gcc libc6-dev mount util-linux fdisk e2fsprogs xfsprogs btrfs-progs

export PATH := $(PATH):/usr/sbin:/sbin

.DEFAULT_GOAL := help
.PHONY: help build cross demo quick test soak lint deps clean

help: ## List the targets
	@awk -F':.*## ' '/^[a-z0-9-]+:.*## /{printf "  %-14s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

# gRPC's debug pages import text/template, which keeps the linker from dropping unused methods.
build: ## Build the commands into bin/
	$(GO) build -tags grpcnotrace -ldflags '-X main.version=$(VERSION)' -o bin/ ./cmd/...

# These builds are thrown away, and are quicker so.
UNOPTIMISED := -gcflags='all=-N -l -dwarf=false'
cross: ## Check that the CLI and the controller build for macOS and Windows
	GOOS=darwin $(GO) build $(UNOPTIMISED) ./cmd/azdisk ./cmd/azdisk-csi
	GOOS=windows $(GO) build $(UNOPTIMISED) ./cmd/azdisk ./cmd/azdisk-csi

demo: ## Move a disk between two simulated nodes
	$(GO) run ./cmd/azdisk-sim demo

quick: ## Run the tests that need no root and start no process
	$(GO) test ./driver ./vmset ./diskmanager/... ./internal/... ./test/manual ./test/robustness

test: deps ## Run every test under the race detector; those that mount need root
	$(GO) test -race -timeout 30m ./...

SEEDS ?= 10000
FIRST_SEED ?= 0
soak: ## Run many seeds of random traffic and faults (SEEDS, FIRST_SEED)
	GOGC=800 $(GO) test -count=1 -timeout 0 ./test/robustness -run Invariants -seeds $(SEEDS) -first-seed $(FIRST_SEED)

# The linter's cache holds absolute paths, so a checkout must not share it with another.
lint: $(GOLANGCI_LINT) ## Run go vet and golangci-lint
	$(GO) vet -tags e2e ./...
	GOLANGCI_LINT_CACHE=$(CURDIR)/bin/lint-cache $(GOLANGCI_LINT) run ./...

deps: ## As root on Debian, install the programs that the tests need
	@missing=$$(for p in $(PROGRAMS); do command -v $$p >/dev/null || echo $$p; done); \
	if [ -z "$$missing" ]; then :; \
	elif [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(PACKAGES); \
	else echo "Not installed:" $$missing "- the tests that need them will skip."; fi

bin/golangci-lint: tools/lint/go.mod
	cd tools/lint && $(GO) build -o ../../$@ github.com/golangci/golangci-lint/v2/cmd/golangci-lint

clean: ## Remove what was built
	rm -rf bin dist

-include make/*.mk
