PYTHON ?= python3
SOURCES := pyproject.toml setup.py $(wildcard memguard/_native/*)
PIP = $(@D)/bin/python -m pip install --quiet --disable-pip-version-check

# Without bytecode, each of the tests' many processes would compile its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench sanitize clean

demo: .venv-demo/ready
	@.venv-demo/bin/python examples/demo.py

test: .venv/ready
	.venv/bin/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

bench: .venv/ready
	.venv/bin/python benchmarks/guard_cost.py $(CORPORA)
	.venv/bin/python benchmarks/overshoot.py $(CORPORA)
	.venv/bin/python benchmarks/throughput.py $(CORPORA)
	.venv/bin/python benchmarks/forecast_accuracy.py $(CORPORA)
	.venv/bin/python benchmarks/robustness.py

sanitize: .venv/ready
	.venv/bin/python benchmarks/robustness.py --sanitize

clean:
	rm -rf .venv .venv-demo build dist *.egg-info memguard/*.so

.venv-demo/ready: $(SOURCES)
	$(PYTHON) -m venv $(@D)
	$(PIP) --editable .
	touch $@

# The pins keep torch to one build, and the older libraries go in a folder of their own.
.venv/ready: $(SOURCES) tests/constraints.txt tests/legacy-requirements.txt
	$(PYTHON) -m venv $(@D)
	$(PIP) --no-compile --constraint tests/constraints.txt --editable '.[bench,lint]'
	$(PIP) --no-compile --no-deps --upgrade --target $(@D)/legacy -r tests/legacy-requirements.txt
	$(@D)/bin/python -c "import datasets, tensorflow, torch; from transformers import AutoTokenizer"
	touch $@
