PYTHON ?= python3
ARCH ?= x86_64
STACK := $(PYTHON) tests/stack/stack.py
BIN := $(abspath $(or $(DYNABERG_STACK_DIR),.stack))/venv/bin

.PHONY: test quick stack stack-down lint check lambda tools

# Everything, against Trino and moto. See docs/testing.md.
test: tools
	"$(BIN)/pytest" --quiet -p no:cacheprovider tests/stack
	$(STACK) run -- cargo test --locked

# Tests that need the stack live in modules named `stack`.
quick:
	cargo test --locked -- --skip stack::

stack:
	$(STACK) up

stack-down:
	$(STACK) down

lint: tools
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"

check: lint test

# cargo-lambda finds zig through the Python on PATH.
lambda: tools
	PATH="$(BIN):$$PATH" cargo lambda build --locked --release --output-format zip \
		--bin dynaberg-lambda $(if $(filter arm64,$(ARCH)),--arm64,--x86-64)

tools:
	@$(STACK) tools
