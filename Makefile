# Each target makes the virtual environment, builds the wheel and installs it, as far as is needed.

PYTHON ?= python3
VENV ?= .venv
PIP := $(VENV)/bin/python -m pip --disable-pip-version-check --quiet
SOURCES := Cargo.toml Cargo.lock pyproject.toml \
	$(shell find rust python -name '*.rs' -o -name '*.toml' -o -name '*.py' -o -name '*.pyi')

.PHONY: demo test bench lint clean

demo: $(VENV)/.installed
	$(VENV)/bin/python examples/cnn.py

test: $(VENV)/.installed
	$(PIP) install "$$(echo dist/*.whl)[test]"
	cargo test --locked
	$(VENV)/bin/python -m pytest --ignore tests/parity

# `make bench ONLY=conv2` runs the rows whose names contain that text.
bench:
	cargo bench --locked -- $(ONLY)

lint: $(VENV)/.installed
	$(PIP) install "$$(echo dist/*.whl)[lint]"
	cargo fmt --all --check
	PYO3_PYTHON=$(abspath $(VENV))/bin/python cargo clippy --locked --workspace --all-targets -- -D warnings
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

clean:
	rm -rf $(VENV) dist target

$(VENV)/bin/maturin:
	$(PYTHON) -m venv $(VENV)
	$(PIP) install "maturin>=1.9,<2"

$(VENV)/.installed: $(VENV)/bin/maturin $(SOURCES)
	rm -f dist/*.whl
	$(VENV)/bin/maturin build --release --locked --interpreter $(VENV)/bin/python --out dist
	$(PIP) install --force-reinstall --no-deps dist/*.whl
	$(PIP) install dist/*.whl
	touch $@
