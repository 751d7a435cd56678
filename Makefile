PYTHON ?= python3
BIN := .venv/bin
INNER := accel compiler tensorize_intrins sim hw_rtl
INSTALL := $(BIN)/pip install -q -c constraints.txt
HOST_TESTS := $(addprefix tests/compiler/,host schedule tensorize records search quantize) \
	tests/tensorize_intrins/test_cpu.py tests/tilewright/tuners tests/examples

.PHONY: demo test test-host test-full campaign lint bench lock view clean

demo: .venv/.runtime
	@mkdir -p build
	$(BIN)/tilewright run resnet8 --what-if --html build/demo.html
	@echo "Open build/demo.html for the roofline and the timeline."

test: .venv/.test
	$(BIN)/pytest -q -n auto -m "not full"

test-host: .venv/.test
	$(BIN)/pytest -q -n auto -m "not full" $(HOST_TESTS)

test-full: .venv/.test
	$(BIN)/pytest -q -n auto --dist worksteal

campaign: .venv/.test
	OPENBLAS_NUM_THREADS=1 PYTHONPATH=tests $(BIN)/python -m campaign $(ARGS)

lint: .venv/.lint view
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd .view && ../$(BIN)/mypy --config-file ../pyproject.toml -p tilewright
	cd .view && ../$(BIN)/lint-imports --no-logo ../pyproject.toml

bench: $(if $(MODELS),.venv/.bench)
	$(if $(MODELS),,$(error name the folder that holds NAME/model.tflite: make bench MODELS=DIR))
	$(BIN)/python -m benchmarks --models "$(MODELS)" $(ONLY)

# Keeps the pins that still fit; delete constraints.txt first to move to the newest releases.
# PyTorch is left out, because locking it would bring in its CUDA libraries. So is
# backports-strenum, whose newest release has a cap on Python that uv ignores and pip does not.
lock: | $(BIN)/python
	$(BIN)/pip install -q $(addprefix -c ,$(wildcard constraints.txt)) uv
	$(BIN)/uv pip compile -q --system-certs pyproject.toml --extra test --extra lint --extra bench \
		--universal --python-version 3.11 --no-annotate --custom-compile-command "make lock" \
		--no-emit-package backports-strenum -o constraints.txt

# mypy and import-linter cannot follow the package-dir map, so they get the installed layout.
view:
	@mkdir -p .view/tilewright
	@find .view/tilewright -maxdepth 1 -xtype l -delete
	@for path in tilewright/* $(INNER); do ln -sfn ../../$$path .view/tilewright/; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

.venv/.test .venv/.bench: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e ".[$*]"
	@touch $@

# mypy reads the types of the optional dependencies, which the test extra brings.
.venv/.lint: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e ".[test,lint]"
	@touch .venv/.test $@

clean:
	rm -rf .venv .view build dist *.egg-info
