.PHONY: demo check test compat deny deb bench lint tools

demo:
	scripts/demo

check: lint
	cargo test --locked --lib

test: lint
	cargo test --locked
	tests/package/check

compat: tools
	tests/compat/run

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
