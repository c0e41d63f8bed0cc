.PHONY: run test lint build setup bundle image chaos planted chaos-short

run: build
	@PATH="$(CURDIR)/target/release:$$PATH" cluster/demo/run.sh

build: setup
	cargo build --locked --release --workspace

test: .venv/installed
	@scripts/setup.sh tests
	cargo test --locked --workspace

lint: setup .venv/installed
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy --strict --cache-dir target/mypy bench docs grafana scripts

bundle: build
	scripts/bundle.sh target/release/quorun target/bundle

image: bundle
	docker build --file docker/Dockerfile --tag quorun .

# These need root. For example: make chaos SEED=7 DURATION=10m FAULTS=kill,power-loss NODES=5
DURATION ?= 5m
NODES ?= 3
chaos: target/chaos/quorun
	target/chaos/quorun-chaos --duration $(DURATION) --nodes $(NODES) $(SEED:%=--seed %) $(FAULTS:%=--faults %)

planted: target/chaos/quorun
	chaos-tests/planted.sh target/chaos/quorun-chaos

.PHONY: target/chaos/quorun
target/chaos/quorun:
	@scripts/setup.sh tests
	cargo build --locked --profile chaos --workspace

setup:
	@scripts/setup.sh

# The tests talk to servers and libraries that others wrote.
.venv/installed: scripts/requirements.txt
	python3 -m venv .venv
	.venv/bin/pip install --quiet --requirement $<
	@touch $@
