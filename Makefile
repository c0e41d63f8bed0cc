.PHONY: run test lint build setup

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

setup:
	@scripts/setup.sh

# The tests talk to servers and libraries that others wrote.
.venv/installed: scripts/requirements.txt
	python3 -m venv .venv
	.venv/bin/pip install --quiet --requirement $<
	@touch $@
