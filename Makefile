.PHONY: run test lint build setup

run: build
	@PATH="$(CURDIR)/target/release:$$PATH" cluster/demo.sh

build: setup
	cargo build --locked --release --workspace

test: setup
	cargo test --locked --workspace

lint: setup
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings

setup:
	@scripts/setup.sh
