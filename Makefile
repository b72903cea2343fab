# Needs only make and Python 3.11 or newer. Each target makes the environment that it uses.
PYTHON ?= python3
VENV ?= .venv
DEMO_VENV ?= .venv-demo
BENCH_VENV ?= .venv-bench
PYTEST = OPENBLAS_NUM_THREADS=1 $(VENV)/bin/python -m pytest
# Most of the slow tests wait for servers, so four processes suit even two cores.
IN_PARALLEL = --numprocesses 4 --dist loadfile --no-loadscope-reorder
# The tests start hundreds of processes, and each would otherwise compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench bytecode dashboard demo docs kernels lint quick soak
.PHONY: test test-long test-postgres

demo: $(DEMO_VENV)/.installed
	$(DEMO_VENV)/bin/streamnb demo

# The fault trials fill both cores, and would starve other tests that wait for a server.
test: $(if $(ARGS),$(VENV)/.installed,kernels)
ifdef ARGS
	$(PYTEST) $(ARGS)
else
	$(PYTEST) $(IN_PARALLEL) --ignore tests/faults -m 'not long'
	$(PYTEST) tests/faults
endif

# What `make test` leaves out, and the model's quick tests with every array's bounds checked.
test-long: kernels
	$(PYTEST) $(IN_PARALLEL) --ignore tests/faults -m long
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(VENV)/checked-kernels $(PYTEST) tests/model -m 'not slow'

# Every test that takes a store, of which `make test` runs only some on PostgreSQL.
test-postgres: kernels
	STORES=postgres $(PYTEST) $(IN_PARALLEL) --ignore tests/faults -k postgres

quick: kernels
	$(PYTEST) $(IN_PARALLEL) -m 'not slow' $(ARGS)

# These two compile once what the test processes would otherwise each compile as they start.
kernels: $(VENV)/.installed
	OPENBLAS_NUM_THREADS=1 $(VENV)/bin/python -m tests.kernels

bytecode: $(VENV)/.installed
	$(PYTEST) --collect-only -q | tail -n 1

# It takes about 40 minutes on two cores. SEED=N repeats an earlier run's order of faults.
soak: $(VENV)/.installed $(if $(ARGS),,test-long test-postgres)
	$(PYTEST) -s tests/faults/soak.py $(ARGS)

# ARGS may name parts: quality, loop, meaning, tables, library, weighed, pipeline, formats, tenants, latency, serving, growth, ledger, postgres, startup.
bench: $(BENCH_VENV)/.installed
	$(BENCH_VENV)/bin/python -m benchmarks $(ARGS)

dashboard: $(VENV)/.installed
	$(VENV)/bin/python deploy/grafana/dashboard.py

docs: $(VENV)/.installed
	$(VENV)/bin/python docs/generate.py

lint: $(VENV)/.installed
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(DEMO_VENV)/.installed: pyproject.toml | $(DEMO_VENV)/bin/pip
	$(DEMO_VENV)/bin/pip install --quiet --disable-pip-version-check --editable .
	touch $@

# pip reads dependency groups from 25.1 on.
$(VENV)/.installed: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/python -m pip install --quiet 'pip>=25.1'
	$(VENV)/bin/pip install --quiet --no-compile --editable '.[fast,avro,protobuf,serve,embed,files,postgres]' --group test --group lint
	touch $@

# Quix Streams asks for an older confluent-kafka than streamnb needs, so the second install raises it.
$(BENCH_VENV)/.installed: pyproject.toml | $(BENCH_VENV)/bin/pip
	$(BENCH_VENV)/bin/python -m pip install --quiet 'pip>=25.1'
	$(BENCH_VENV)/bin/pip install --quiet --group bench
	$(BENCH_VENV)/bin/pip install --quiet --no-warn-conflicts --editable '.[fast,avro,protobuf,serve,embed,files,postgres]'
	touch $@

%/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'streamnb needs Python 3.11 or newer: name one, as in make PYTHON=python3.11'; exit 1; }
	$(PYTHON) -m venv $*
