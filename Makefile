PYTHON ?= python3
# More than there are CPUs, as many tests mostly wait.
JOBS ?= $(shell echo $$(($$(nproc) < 4 ? 2 * $$(nproc) + 1 : 8)))
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo quick test slurm-next platforms soak lint benchmark

# A pool of its own, so that the demo leaves nothing in yours.
demo: export JOBWISE_HOME := $(CURDIR)/build/demo-pool
demo: $(INSTALLED) build/heat
	@job=$$($(BIN)/jobwise submit --output none -- build/heat) && echo "Queued build/heat as job $$job." && \
	{ $(BIN)/jobwise wait $$job; echo; $(BIN)/jobwise why $$job; } && \
	$(BIN)/jobwise server stop 2>/dev/null && \
	printf '\nTo go on from here:\n  . .venv/bin/activate; export JOBWISE_HOME=%s\n' "$$JOBWISE_HOME"

quick: $(INSTALLED)
	$(BIN)/pytest -q -n auto tests/unit

test: $(INSTALLED)
	$(BIN)/pytest -n $(JOBS)

# The tests that run on Slurm again, on Debian 13's 24.11 with accounting.
NEXT_TESTS ?= tests/e2e/sites tests/integration/sites
slurm-next: $(INSTALLED)
	POOL_ACCOUNTING=1 tests/pools/debian-next /var/tmp/jobwise-next \
	    "slurmctld slurmd slurm-client slurmdbd slurm-wlm-mysql-plugin" \
	    $(BIN)/pytest -n 3 $(NEXT_TESTS) -k "not (htcondor or gridengine)"

platforms: $(INSTALLED)
	tests/platforms/run

soak: $(INSTALLED)
	SOAK_ROUNDS=$${SOAK_ROUNDS:-1000} $(BIN)/pytest -rP tests/e2e/faults/test_soak.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt hyperqueue
	benchmarks/run

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

build/heat: examples/heat.c
	mkdir -p build
	$(CC) -g -O0 $< -o $@
