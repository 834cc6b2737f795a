PYTHON ?= python3
# ENV names one of tests/environments, made under ENVS. Without it, .venv is used.
ENV :=
ENVS := .venv-envs
LIBRARY :=
VERSIONS :=
JOBS := 2
# The Python version that `make wheel` builds for.
WHEEL_PYTHON := $(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')

SOURCES := pyproject.toml setup.py $(wildcard memguard/_native/* memguard/_native/spill/*)
ENVIRONMENTS := $(addprefix tests/environments/,$(addsuffix .txt,oldest colab newest full slice sweep))
PIP = $(@D)/bin/python -m pip --quiet --disable-pip-version-check
INSTALL = $(PIP) install --no-compile --prefer-binary
INSTALL_LEGACY = $(INSTALL) --no-deps --upgrade --target $(@D)/legacy -r tests/legacy-requirements.txt

VERSION_oldest := 3.10
VERSION_colab := 3.13
VERSION_newest := 3.14
SLICE_VERSION_oldest := $(VERSION_oldest)
SLICE_VERSION_colab := $(VERSION_colab)
SLICE_VERSION_newest := 3.15
SLICES := slice-oldest slice-colab slice-newest

ifeq ($(ENV),)
VENV := .venv
READY := .venv/ready
RUN := "$(CURDIR)/.venv/bin/python"
else ifeq ($(VERSION_$(ENV)),)
$(error ENV is oldest, colab or newest, not "$(ENV)")
else
VENV := $(ENVS)/$(ENV)
READY := core
RUN := PYTHONPATH="$(CURDIR)" "$(abspath $(VENV))/bin/python"
# PyPI's torch brings gigabytes of CUDA, so these environments go without.
WITHOUT := --without=torch
GUARD_TESTS := tests/guard \
	--deselect tests/guard/test_runaways.py::test_line_by_line_dataset_of_transformers_4
endif

ifeq ($(VERSION_$(ENV)),3.14)
WITHOUT += --without=tensorflow
endif

# Without bytecode, each of the tests' many processes would compile its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo tour test test-slow slices $(SLICES) lint wheel bench sweep sweep-versions sanitize core clean

demo: .venv-demo/ready
	@.venv-demo/bin/python examples/demo.py

tour: .venv-tour/ready
	PATH="$(CURDIR)/.venv-tour/bin:$$PATH" python .ci/render_tour.py

test: MARKS := not slow
test-slow: MARKS := slow
test test-slow: $(READY) $(VENV)/allocators
	$(RUN) -m pytest --numprocesses $(JOBS) --dist worksteal -m "$(MARKS)" \
		$(WITHOUT) $(GUARD_TESTS) $(ARGS)

slices: $(SLICES)
$(SLICES): slice-%: $(ENVS)/slice-%/installed
	$(<D)/bin/python -m pytest --quiet -m "not slow" \
		$$(grep -v '^#' tests/environments/slice_tests.txt) $(ARGS)

wheel:
	.ci/build_wheel.sh $(WHEEL_PYTHON) $(ENVS)/wheel-$(WHEEL_PYTHON)

.PHONY: test-windows test-arm test-gvisor
test-windows test-arm test-gvisor: test-%:
	PYTHON=$(PYTHON) tests/platforms/$*.sh $(ENVS)/$* $(ARGS)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

bench: .venv/ready
	.venv/bin/python benchmarks/guard_cost.py $(CORPORA)
	.venv/bin/python benchmarks/overshoot.py $(CORPORA)
	.venv/bin/python benchmarks/throughput.py $(CORPORA)
	.venv/bin/python benchmarks/map_to_disk.py $(CORPORA)
	.venv/bin/python benchmarks/forecast_accuracy.py $(CORPORA)
	.venv/bin/python benchmarks/forecast_scripts.py forecast structured_held_out --data build/inputs --max-sample 25%
	.venv/bin/python benchmarks/forecast_scripts.py forecast held_out --data build/inputs --max-sample 25%
	.venv/bin/python benchmarks/forecast_scripts.py forecast held_out --data build/inputs --max-sample 1%
	.venv/bin/python benchmarks/spilling.py held_out --data build/inputs --share 0.5 --share 0.25
	.venv/bin/python benchmarks/profiling.py
	.venv/bin/python benchmarks/advice.py
	.venv/bin/python benchmarks/robustness.py

sweep: $(READY)
	cd tests && $(RUN) -m sweep --jobs $(JOBS) $(WITHOUT) \
		$(addprefix --record=,$(LIBRARY)) $(ARGS)

sweep-versions: .venv/ready
	JOBS=$(JOBS) tests/environments/sweep_versions.sh .venv/bin/python $(ENVS)/versions $(VERSIONS)

sanitize: .venv/ready
	.venv/bin/python benchmarks/robustness.py --sanitize

# Each Python's build of the C core has a file name of its own.
core: $(VENV)/ready
	$(VENV)/bin/python setup.py --quiet build_ext --inplace
	$(RUN) -c "import memguard._core"

clean:
	rm -rf .venv .venv-demo .venv-tour .venv-envs build dist *.egg-info memguard/*.so memguard/_spill/*.so

.venv-demo/ready: $(SOURCES)
	$(PYTHON) -m venv $(@D)
	$(PIP) install --editable . transformers
	touch $@

.venv-tour/ready: $(SOURCES)
	$(PYTHON) -m venv $(@D)
	$(INSTALL) --editable . ipykernel nbconvert pillow
	touch $@

# The pins keep torch to one build, and the older libraries go in a folder of their own.
.venv/ready: $(SOURCES) $(wildcard tests/*.txt) tests/environments/sweep.txt
	$(PYTHON) -m venv $(@D)
	$(INSTALL) -c tests/constraints.txt -r tests/environments/sweep.txt --editable '.[bench,lint]'
	$(INSTALL_LEGACY)
	$(@D)/bin/python -c "import datasets, tensorflow, torch; from transformers import AutoTokenizer"
	touch $@

# memguard is installed only to bring its dependencies: the checkout's own code is what runs.
$(ENVS)/%/ready: pyproject.toml tests/legacy-requirements.txt $(ENVIRONMENTS)
	python=$$(tests/environments/find_python.sh $(VERSION_$*) $(ENVS)) && \
		{ test -x $(@D)/bin/python || "$$python" -m venv $(@D); }
	$(INSTALL) -c tests/environments/$*.txt -r tests/environments/full.txt '.[tokenize,notebook]'
	$(PIP) uninstall --yes memguard-ram
	$(INSTALL_LEGACY)
	touch $@

$(ENVS)/slice-%/installed: $(SOURCES) $(ENVIRONMENTS)
	python=$$(tests/environments/find_python.sh $(SLICE_VERSION_$*) $(ENVS)) && \
		{ test -x $(@D)/bin/python || "$$python" -m venv $(@D); }
	MEMGUARD_REQUIRE_CORE=1 $(INSTALL) -c tests/environments/$*.txt -r tests/environments/slice.txt --editable .
	touch $@

# If they cannot be had, the tests that need them are skipped, which fails in CI.
$(VENV)/allocators: | $(VENV)/ready
	-tests/environments/fetch_allocators.sh $@
