PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet
# Other DuckDB clients that must be able to read a warehouse.
OLDEST := build/duckdb-1.4.0
NEWEST := build/duckdb-2.0.1

.PHONY: demo test test-all lint docs sample benchmarks superset install

demo: install
	$(BIN)/attnwh ingest --model bert
	$(BIN)/attnwh sql "SELECT relation, layer, head, n, accuracy, heldout_accuracy, baseline_accuracy \
	    FROM best_dependency_heads WHERE run = 'bert' AND rule = 'word' AND relation_level = 'universal' \
	    ORDER BY n DESC, relation"

test: install $(OLDEST) $(NEWEST)
	ATTNWH_OLDEST_DUCKDB=$(CURDIR)/$(OLDEST) ATTNWH_NEWEST_DUCKDB=$(CURDIR)/$(NEWEST) \
	    $(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

test-all:
	$(MAKE) test ARGS='-m "" $(ARGS)'

# mypy gets a tree laid out like the installed package. Given the checkout, it would see attnwh/ alone and pass.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed
	cp -Rp attnwh build/typed/ && cp -Rp support schema queries ingest analysis build/typed/attnwh/
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache attnwh

docs: install
	$(BIN)/python docs/make_reference.py

sample: install
	rm -rf build/sample
	$(BIN)/python docs/make_sample.py build/sample warehouse.duckdb.sample

benchmarks: install
	$(BIN)/python benchmarks/page.py

superset: install
	$(BIN)/python docs/check_superset.py build/superset

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --constraint constraints.txt --editable ".[dev]"
	touch $@

build/duckdb-%: | install
	$(PIP) --no-deps --target $@ duckdb==$*
