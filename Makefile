PYTHON ?= python3
VENV := .venv

.PHONY: verify test

verify: $(VENV)/bin/optest
	$(VENV)/bin/optest verify pool2d cast mean

test: $(VENV)/bin/tox
	$(VENV)/bin/tox run-parallel --parallel-live

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/bin/optest: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --editable .
	touch $@

$(VENV)/bin/tox: | $(VENV)/bin/pip
	$(VENV)/bin/pip install "tox>=4.22"
