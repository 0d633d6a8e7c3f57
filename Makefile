PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
# The tests start hundreds of processes, which would each compile farm again.
unexport PYTHONDONTWRITEBYTECODE
# Their idle threads would spin, on cores that other tests are waiting for.
test: export OMP_WAIT_POLICY := PASSIVE
test: export OPENBLAS_NUM_THREADS := 1

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/farm run examples/demo.toml -o demo.parquet

test: .venv/installed
	$(BIN)/pytest -n 4 --dist loadgroup --no-loadscope-reorder

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@
