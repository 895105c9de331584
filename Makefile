# Each target installs what it needs into .venv. Only Python 3.10+ and a C compiler are assumed.

PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
NATIVE := setup.py fastwrap/_core.pyx $(wildcard fastwrap/_native/*/*.* fastwrap/_native/kernels/simd/*)
BENCHMARKS := wrappers engine own_env unedited atari overlap main_process cameras games chains footprint floors simulators training replay logs deploy soak snapshots learners cluster

.PHONY: demo test sweep cluster coverage lint docs sanitize bench clean

demo: $(VENV)/.atari
	$(BIN)/fastwrap run BreakoutNoFrameskip-v4 --num-envs 8 --steps 20000 --seed 0 --workers 2

test: $(VENV)/.dev
	$(BIN)/pytest -q -rfEs -n 3 --dist worksteal

sweep: $(VENV)/.dev
	$(BIN)/pytest -q -rfEs -n 3 --dist worksteal -m sweep

cluster: $(VENV)/.dev
	for suite in openmpi5 openmpi4 slurm; do .ci/cluster $$suite || exit; done

coverage: $(VENV)/.dev
	rm -rf build/coverage
	$(BIN)/coverage run -m pytest -q -rfEs -n 3 --dist worksteal -m ""
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint fastwrap/_core.pyx fastwrap/_native/*/*.pyx
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.dev
	rm -rf build/manual
	mkdir -p build/manual
	cp -R README.md CHANGELOG.md CONTRIBUTING.md LICENSE docs examples build/manual
	$(BIN)/mkdocs build --strict

sanitize: $(VENV)/.dev
	.ci/sanitize

bench: $(VENV)/.dev
	mkdir -p build/benchmarks
	cd build && for name in $(BENCHMARKS) report; do $(BIN)/python ../benchmarks/$$name.py || exit; done

clean:
	rm -rf $(VENV) build dist *.egg-info fastwrap/*.so

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra. An edit to the native code rebuilds the extension.
$(VENV)/.%: pyproject.toml $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
