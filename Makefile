BIN := $(CURDIR)/bin

# The linter is pinned here, and not in go.mod, so that users of the library never download it.
LINTER_VERSION := 2.15.0
TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/onecopy/bin
LINTER := $(TOOLS)/golangci-lint

# Debian 12 packages for the system tests: the guest, Slurm, and MPICH with a compiler.
SYSTEM_PACKAGES := qemu-system-x86 busybox-static kmod xz-utils zstd munge slurmctld slurmd slurm-client \
	slurmdbd mariadb-server-core mariadb-client-core \
	openmpi-bin openssh-server openssh-client iproute2 nftables \
	mpich libmpich-dev gcc libc6-dev python3 python3-numpy prometheus systemd tmux qemu-user rpm git smem time

# The programs of the truth suite, beyond those.
TRUTH_PACKAGES := postgresql-15 redis-server sqlite3 memcached python3-lmdb openjdk-17-jdk-headless \
	g++ clang netpipe-mpich2 lammps bwa minimap2 bowtie2 samtools jellyfish perl ruby php-cli r-base-core \
	imagemagick x264 mbuffer

.PHONY: build demo test race lint linter cross test-arm64 fuzz dist system-packages system-test truth fault-campaign bench growth clean

build:
	CGO_ENABLED=0 go build -o "$(BIN)/" ./cmd/... ./examples/...

demo: build
	PATH="$(BIN):$$PATH" shmtop run -- launch -n 5 table

# Tests build the commands that they run, which go test's cache does not see: hence -count=1.
test:
	go test -count=1 ./...

# The packages left out only drive commands that are built without the detector, or like match have no goroutine.
# The test left out only measures memory, which the detector's own would dwarf.
race:
	go test -count=1 -race -skip TestAFloodOfPutsAndLockRequestsIsHeldBack \
		$$(go list ./... | grep -Ev '/tests/(bench|launch|shmtop|repository)|/internal/match$$')

lint: linter
	go vet -tags system ./...
	"$(LINTER)" run ./...

linter:
	@[ "$$("$(LINTER)" version --short 2>/dev/null)" = $(LINTER_VERSION) ] || \
		GOBIN="$(TOOLS)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINTER_VERSION)

# With the flags of packaging/build, so that both use the same compiled packages.
ARM64 := CGO_ENABLED=0 GOARCH=arm64 GOFLAGS="$$(go env GOFLAGS) -trimpath"
ARM64_PACKAGES ?= ./internal/... ./shm ./transport/... ./comm/... ./win ./rma

cross:
	$(ARM64) go build ./...
	$(MAKE) test-arm64 ARM64_PACKAGES="./internal/cpu ./internal/elem ./internal/reduce ./transport/status"

# The emulator ignores MADV_POPULATE_WRITE, keeps a record of each page of even a huge mapping, and cuts TCP_INFO short.
BEYOND_QEMU := TestReserveAllocatesItsRange|TestReserveRefusesWhatItCannotDo|TestQuarantineIsBounded|TestABroadcastEntersEachNodeOnce

test-arm64:
	$(ARM64) go test -count=1 -exec qemu-aarch64 -skip '$(BEYOND_QEMU)' $(ARM64_PACKAGES)

# Runs each fuzz test whose name matches FUZZ for FUZZ_TIME. No process may have more than FUZZ_MEMORY bytes of data.
FUZZ ?= Fuzz
FUZZ_TIME ?= 30s
FUZZ_MEMORY ?= 2147483648

fuzz:
	@git grep --untracked -o '^func Fuzz[[:alnum:]_]*' -- '*_test.go' | sed 's/:func / /' | grep -E ' .*($(FUZZ))' | { \
		status=0; while read -r file name; do \
			echo "== $$file $$name"; \
			go test -exec 'prlimit --data=$(FUZZ_MEMORY)' -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZ_TIME) \
				-fuzzminimizetime 100x "./$$(dirname "$$file")" || status=1; \
		done; exit $$status; }

DIST ?= $(CURDIR)/dist

dist:
	packaging/build "$(DIST)"

system-packages:
	@tests/guest/install-packages $(SYSTEM_PACKAGES)

# One package at a time, since each guest takes two CPUs.
system-test: system-packages
	go test -count=1 -p 1 -timeout 30m -tags system ./tests/system/...

# shmtop run against the kernel, for real programs: see docs/truth.md. Both variables are lists with commas.
PROGRAMS ?= all
WAYS ?= own,shared,slurm

truth: system-packages
	@tests/guest/install-packages $(TRUTH_PACKAGES)
	cd tests/system/truth && go test -count=1 -timeout 0 -tags system -programs $(PROGRAMS) -ways $(WAYS)

# Random programs under random faults. A failure prints the SEED that repeats it.
RUNS ?= 1000
SEED ?= 0
AT_ONCE ?= 8

fault-campaign: system-packages
	go test -count=1 -v -timeout 0 -tags system ./tests/system/faults -runs $(RUNS) -seed $(SEED) -at-once $(AT_ONCE)

# MPI lists the directories of the libraries to compare with. By default they come from conda-forge, through micromamba.
PEERS := $(TOOLS)/../openmpi $(TOOLS)/../mpich
MPI ?= $(abspath $(PEERS))

$(abspath $(PEERS)):
	micromamba create -y -q -p "$@" -c conda-forge "$(notdir $@)=5"

# BENCH_FLAGS selects rows and sets the effort; BENCH_FLAGS=-h lists the flags.
bench: | $(MPI)
	go build -o "$(BIN)/" ./tests/bench/peers
	go mod download
	tests/bench/peers/isolate.sh "$(BIN)/peers" $(BENCH_FLAGS) $(MPI)

# The cost of each operation among ten times the usual requests, tags, communicators and windows, worst ratio first.
growth:
	go test -count=1 ./tests/bench/growth -bench . -benchtime 1x -timeout 0 -v

clean:
	rm -rf "$(BIN)" "$(CURDIR)/dist"
