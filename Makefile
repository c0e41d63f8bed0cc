.PHONY: run build test test-long ready-to-test test-programs lint bench sweep steady bundle dist image
.PHONY: chaos planted chaos-build chaos-short stand-in-base ready-for-chaos setup programs

run: build
	@PATH="$(CURDIR)/target/release:$$PATH" cluster/demo/run.sh

build: setup
	cargo build --locked --release --package quorun

test: ready-to-test
	RUST_TEST_THREADS=4 cargo test --locked --workspace

test-long:
	QUORUN_LONG_TESTS=1 QUORUN_EXAMPLES=50 $(MAKE) test

ready-to-test: setup .venv/installed test-programs

test-programs: setup
	cargo test --locked --workspace --no-run

lint: setup .venv/installed
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo fmt --check --manifest-path bench/peers/Cargo.toml
	cargo clippy --locked --manifest-path bench/peers/Cargo.toml --target-dir target -- -D warnings
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy --strict --cache-dir target/mypy bench docs grafana scripts

# It needs root and micromamba, and takes 40 minutes. For example: make bench ARGS='ordered hot --rounds 1'
bench: build
	bench/compare.sh $(ARGS)

sweep steady: build
	PATH="$(CURDIR)/target/release:$$PATH" python3 $(wildcard bench/$@ bench/$@.py) $(ARGS)

bundle: build
	scripts/bundle.sh target/release/quorun target/bundle

dist: bundle
	scripts/dist.sh target/bundle target/dist

image: bundle
	docker build --build-arg PREBUILT=1 --file docker/Dockerfile --tag quorun .

# These need root. For example: make chaos SEED=7 DURATION=10m FAULTS=kill,power-loss NODES=5
DURATION ?= 5m
NODES ?= 3
chaos: chaos-build
	target/chaos/quorun-chaos --duration $(DURATION) --nodes $(NODES) $(SEED:%=--seed %) $(FAULTS:%=--faults %)

planted: chaos-build
	chaos-tests/planted.sh target/chaos/quorun-chaos

chaos-build: setup programs
	cargo build --locked --profile chaos --workspace

# Each fault once, on processes and on containers, with the programs that the tests have built.
chaos-short: ready-for-chaos
	target/debug/quorun-chaos --seed 1 --rate 100
	target/debug/quorun-chaos --seed 1 --rate 100 --image quorun-stand-in

stand-in-base: programs
	chaos-tests/stand-in-image.sh

ready-for-chaos: ready-to-test stand-in-base
	chaos-tests/stand-in-image.sh target/debug/quorun quorun-stand-in

setup:
	@scripts/setup.sh

# The tests talk to servers and libraries that others wrote.
programs:
	@scripts/programs.sh

.venv/installed: scripts/requirements.txt | programs
	python3 -m venv .venv
	.venv/bin/pip install --quiet --requirement $<
	@touch $@
