BIN := $(CURDIR)/bin

# The linter is pinned here, and not in go.mod, so that users of the library never download it.
LINTER_VERSION := 2.15.0
TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/onecopy/bin
LINTER := $(TOOLS)/golangci-lint

# Debian 12 packages for the system tests: the guest, Slurm, and MPICH with a compiler.
SYSTEM_PACKAGES := qemu-system-x86 busybox-static kmod xz-utils zstd munge slurmctld slurmd slurm-client \
	openmpi-bin openssh-server openssh-client iproute2 nftables \
	mpich libmpich-dev gcc libc6-dev python3 prometheus tmux

.PHONY: build demo test race lint linter cross system-packages system-test bench clean

build:
	CGO_ENABLED=0 go build -o "$(BIN)/" ./cmd/... ./examples/...

demo: build
	PATH="$(BIN):$$PATH" shmtop run -- launch -n 5 table

# Tests build the commands that they run, which go test's cache does not see: hence -count=1.
test:
	go test -count=1 ./...

race:
	go test -count=1 -race ./...

lint: linter
	go vet -tags system ./...
	"$(LINTER)" run ./...

linter:
	@[ "$$("$(LINTER)" version --short 2>/dev/null)" = $(LINTER_VERSION) ] || \
		GOBIN="$(TOOLS)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINTER_VERSION)

cross:
	CGO_ENABLED=0 GOARCH=arm64 go build ./...

# Needs root only if something is missing.
system-packages:
	@[ "$$(dpkg-query -Wf '$${db:Status-Status}\n' $(SYSTEM_PACKAGES) 2>&1 | sort -u)" = installed ] || \
		{ apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $(SYSTEM_PACKAGES); }

# One package at a time, since each guest takes two CPUs.
system-test: system-packages
	go test -count=1 -p 1 -tags system ./tests/system/...

# MPI lists the directories of the libraries to compare with. By default they come from conda-forge, through micromamba.
PEERS := $(TOOLS)/../openmpi $(TOOLS)/../mpich
MPI ?= $(abspath $(PEERS))

$(abspath $(PEERS)):
	micromamba create -y -q -p "$@" -c conda-forge "$(notdir $@)=5"

# In a network namespace of its own, since MPI libraries listen on every interface.
bench: | $(MPI)
	go build -o "$(BIN)/" ./tests/bench/peers
	go mod download
	unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' sh "$(BIN)/peers" $(BENCH_FLAGS) $(MPI)

clean:
	rm -rf "$(BIN)"
