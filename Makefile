PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet
# Other DuckDB clients that must be able to read a warehouse.
OLDEST := build/duckdb-1.4.2
NEWEST := build/duckdb-2.0.1
CLIENTS := ATTNWH_OLDEST_DUCKDB=$(CURDIR)/$(OLDEST) ATTNWH_NEWEST_DUCKDB=$(CURDIR)/$(NEWEST)
PARALLEL := --numprocesses 2 --dist worksteal
# The lowest DuckDB that attnwh itself runs on, as pyproject.toml declares it.
LOWEST_DUCKDB := $(shell sed -n 's/^ *"duckdb>=\([0-9.]*\).*/\1/p' pyproject.toml)

.PHONY: demo test test-all test-lowest test-lowest-duckdb lint docs sample benchmarks superset install

demo: $(BIN)/attnwh
	$(BIN)/attnwh ingest --model bert
	@printf '\nThe head of BERT that best finds the parent of each relation, beside the best fixed offset:\n\n'
	@$(BIN)/attnwh sql "SELECT relation, name AS head, n, \
	    heldout_accuracy::DECIMAL(3, 2) AS heldout_accuracy, baseline_accuracy::DECIMAL(3, 2) AS baseline_accuracy \
	    FROM best_dependency_heads JOIN heads USING (run, layer, head) \
	    WHERE run = 'bert' AND rule = 'word' AND relation_level = 'universal' AND n >= 50 \
	    ORDER BY heldout_accuracy DESC, relation LIMIT 6"
	@printf '\nTo see the sentences behind these numbers, run $(BIN)/attnwh ui. Then try docs/tutorial.md.\n'

test: install $(OLDEST) $(NEWEST)
	$(CLIENTS) $(BIN)/pytest $(PARALLEL) $(ARGS)

test-all:
	$(MAKE) test ARGS='-m "" $(ARGS)'

# The tests on the lowest declared version of every dependency, in an environment of its own. On Linux that takes
# about 7 GB, most of it torch's CUDA libraries. The testing tools stay at their newest versions.
test-lowest: install $(OLDEST) $(NEWEST)
	$(PYTHON) -m venv build/lowest
	build/lowest/bin/pip install --quiet uv
	build/lowest/bin/uv pip compile --quiet --python build/lowest --resolution lowest-direct --extra dask \
	    pyproject.toml > build/lowest/versions.txt
	build/lowest/bin/uv pip install --quiet --python build/lowest --override build/lowest/versions.txt \
	    --requirement build/lowest/versions.txt --editable ".[dev]"
	$(CLIENTS) build/lowest/bin/pytest $(PARALLEL) $(ARGS)

# A quick version of test-lowest for CI: the lowest DuckDB builds a catalog over a stored run, and queries it.
test-lowest-duckdb: install build/duckdb-$(LOWEST_DUCKDB)
	rm -rf build/lowest-duckdb
	$(BIN)/python -m tarfile --extract tests/released/format-6.tar.xz build/lowest-duckdb
	PYTHONPATH=build/duckdb-$(LOWEST_DUCKDB) $(BIN)/attnwh sql --db build/lowest-duckdb/warehouse.duckdb \
	    "SELECT version() FROM head_metrics HAVING count(value) > 0" | grep --fixed-strings v$(LOWEST_DUCKDB)

# mypy gets a tree laid out like the installed package. Given the checkout, it would see attnwh/ alone and pass.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed
	cp -Rp attnwh build/typed/ && cp -Rp support schema queries models ingest analysis explorer build/typed/attnwh/
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache attnwh

docs: install
	$(BIN)/python docs/make_reference.py
	$(BIN)/python docs/make_commands.py

sample: install
	rm -rf build/sample
	$(BIN)/python docs/make_sample.py build/sample warehouse.duckdb.sample

benchmarks: install
	$(BIN)/python benchmarks/page.py

superset: install
	$(BIN)/python docs/check_superset.py build/superset

install: .venv/installed

# attnwh alone, without the tools for working on it. Python compiles the few modules that are used.
$(BIN)/attnwh: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --no-compile --constraint constraints.txt --editable .

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --constraint constraints.txt --editable ".[dev]"
	touch $@

build/duckdb-%: | install
	$(PIP) --no-deps --target $@ duckdb==$*
