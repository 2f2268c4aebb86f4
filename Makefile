# Each target makes the virtual environment, builds the wheel and installs it, as far as is needed.

PYTHON ?= python3
VENV ?= .venv
PIP := $(VENV)/bin/python -m pip --disable-pip-version-check --quiet
SOURCES := Cargo.toml Cargo.lock pyproject.toml $(shell find rust python \
	-name '*.rs' -o -name '*.wgsl' -o -name '*.toml' -o -name '*.py' -o -name '*.pyi')

.PHONY: demo test test-build bench lint wheel release-check clean

# It leaves the GPU out, which shortens the build.
demo: $(VENV)/.installed-cpu
	$(VENV)/bin/python examples/cnn.py

# Where there is no GPU, a software adapter will do, and with neither the GPU's tests skip.
test bench: export REPLAYGRAD_GPU_SOFTWARE ?= 1

# The crate's tests from outside would compile it a second time, so `release-check` has those.
RUST_TESTS := cargo test --locked --package replaygrad --features gpu --lib

test-build:
	$(RUST_TESTS) --no-run

test: $(VENV)/.installed
	$(PIP) install --no-compile "$$(echo dist/*.whl)[test]"
	$(RUST_TESTS)
	$(VENV)/bin/python -m pytest --numprocesses auto --maxprocesses 4 --ignore tests/parity -m "not slow"

# `make bench ONLY=conv2` runs the rows whose names contain that text.
bench:
	cargo bench --locked --features gpu -- $(ONLY)

lint: $(VENV)/.installed
	$(PIP) install "$$(echo dist/*.whl)[lint]"
	cargo fmt --all --check
	PYO3_PYTHON=$(abspath $(VENV))/bin/python cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --package replaygrad -- -D warnings
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/python -m mypy.stubtest --concise --allowlist .ci/stubtest-allowlist replaygrad._core

wheel: $(VENV)/.installed
	rm -f dist/*.tar.gz
	$(VENV)/bin/maturin sdist --out dist

# `make release-check ONLY=floors` runs that check alone.
release-check: wheel
	.ci/release-check $(ONLY)

clean:
	rm -rf $(VENV) dist target

$(VENV)/bin/maturin:
	$(PYTHON) -m venv $(VENV)
	$(PIP) install "maturin>=1.9.4,<2"

define install
	rm -f dist/*.whl $(VENV)/.installed*
	$(VENV)/bin/maturin build --release --locked $(1) --interpreter $(VENV)/bin/python --out dist
	$(PIP) install --force-reinstall --no-deps dist/*.whl
	$(PIP) install dist/*.whl
	touch $@ $(VENV)/.installed-cpu
endef

$(VENV)/.installed: $(VENV)/bin/maturin $(SOURCES)
	$(call install)

$(VENV)/.installed-cpu: $(VENV)/bin/maturin $(SOURCES)
	$(call install,--no-default-features)
