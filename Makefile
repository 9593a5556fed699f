.PHONY: demo check test compile test-code test-package test-apps test-controller test-arm64 test-bindings compat brokers deny deb bench lint tools

demo:
	scripts/demo

check: lint
	cargo test --locked --lib

# Downloads and tests often wait, so something is compiled beside each.
test:
	scripts/install-test-tools packages
	$(MAKE) --no-print-directory --jobs 2 tools compile
	$(MAKE) --no-print-directory --jobs 2 test-code test-package

compile:
	cargo test --locked --no-run

test-code: lint
	cargo test --locked -- --test-threads $$((2 * $$(nproc)))

test-package:
	chrt --idle 0 tests/package/check

test-apps: tools
	tests/apps/run

# The longer rollouts, among them thirty real daemons under a controller that is killed, and 10,000 seeded rollouts.
test-controller: tools
	cargo test --locked --test system -- --ignored --nocapture fleet::controller:: fleet::steering::
	STOKER_HISTORIES=10000 cargo test --locked --test simulation -- --nocapture rollouts::

test-arm64:
	tests/package/arm64

test-bindings:
	tests/bindings/run

compat: tools
	tests/compat/run

brokers: tools
	tests/brokers/run

deny:
	scripts/check-crates

deb:
	packaging/build

bench: tools
	tests/bench/run

lint: tools
	cargo fmt --check
	rustfmt --check --edition 2024 tests/fuzz/fuzzer.rs
	cargo clippy --locked --all-targets -- -D warnings
	.tools/dev/bin/ruff format --check
	.tools/dev/bin/ruff check
	.tools/dev/bin/mypy
	scripts/shell-scripts | xargs shellcheck -x

tools:
	scripts/install-test-tools
