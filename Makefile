PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
STUBS ?= shared

.PHONY: install demo test lint stubs benchmark

install: .venv/.compiled .venv/.train

demo: .venv/.compiled
	$(BIN)/csilink demo

test: .venv/.compiled .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

stubs: .venv/.dev
	$(BIN)/python -m grpc_tools.protoc --proto_path=proto --python_out=$(STUBS) \
		--pyi_out=$(STUBS) --grpc_python_out=$(STUBS) proto/csilink/v1/feedback.proto

benchmark: .venv/.compiled .venv/.dev
	$(PIP) --editable '.[benchmarks]'
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/.compiled: .venv/.installed
	$(BIN)/csilink codecs --compile
	touch $@

.venv/.train: .venv/.installed
	$(PIP) --editable '.[train]'
	touch $@

.venv/.dev: .venv/.installed
	$(PIP) --editable '.[dev]'
	touch .venv/.train $@
