PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TORCH := "torch==2.13.0; python_version >= '3.11'"
# Installs skip compiling, so each module must be cached on its first import.
unexport PYTHONDONTWRITEBYTECODE

# Environments without torch that emulate devices, for tests/deployment/test_device_installs.py.
DEVICE_ENVS := $(addprefix .tools/envs/,$(addsuffix /.installed,jetpack5 jetpack6 gpu-wheel))
PACKAGES_jetpack5 := onnxruntime==1.16.3 "numpy<2"
PACKAGES_jetpack6 := onnxruntime==1.23.2 "numpy<2"
PACKAGES_gpu-wheel := onnxruntime-gpu
MEDIAMTX := .tools/mediamtx/bin/mediamtx
TEST_TOOLS := $(DEVICE_ENVS) gateway-programs .tools/bin/promtool $(MEDIAMTX)

.PHONY: demo test test-slow lint test-python gateway-programs

demo: $(VENV)/.demo-installed
	$(BIN)/asd-edge demo

# One graph with no phases, so that no core idles while a download, mypy or a test waits. The
# longest path, through test-python, comes first. The two pytest runs share their fixtures' data.
test:
	export ASD_EDGE_TEST_BUILDS="$$(mktemp -d)"; trap 'rm -rf "$$ASD_EDGE_TEST_BUILDS"' EXIT; \
	$(MAKE) --jobs=3 --output-sync=target --no-print-directory test-python test-c lint

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One worker more than CI has cores, since the gateway's and the installer's tests often wait.
test-python: $(VENV)/.dev-installed $(TEST_TOOLS)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist worksteal -m "not slow"

test-slow: $(VENV)/.dev-installed $(TEST_TOOLS)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 -m slow

# The gateway's tests run against a real broker, browser and RTSP server.
gateway-programs:
	PATH="$$PATH:/usr/sbin" which mosquitto chromium chromedriver >/dev/null || \
	$$(test "$$(id -u)" = 0 || echo sudo) sh -c 'apt-get update -qq && \
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
	mosquitto chromium chromium-driver'

$(MEDIAMTX):
	rm -rf .tools/mediamtx
	micromamba create --quiet --yes --no-deps --override-channels --channel conda-forge \
	    --prefix "$(CURDIR)/.tools/mediamtx" mediamtx=1.17.1

# Extracted, since installing prometheus would start a server. Newer Debian releases have a separate
# promtool package.
.tools/bin/promtool: | gateway-programs
	mkdir -p $(@D) .tools/promtool
	cd .tools/promtool && \
	{ apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; } && \
	dpkg-deb --extract *.deb . && mv usr/bin/promtool ../bin/
	rm -r .tools/promtool

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet $(TORCH) --editable ".[cpu,train,page]"
	touch $@

$(VENV)/.dev-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile $(TORCH) --editable ".[dev]"
	touch $@

# With the main environment's pip, since installing one takes several seconds.
.tools/envs/%/.installed: pyproject.toml | $(BIN)/pip
	$(if $(filter jetpack%,$*),"$$(.ci/python3.10)",$(PYTHON)) -m venv --without-pip $(@D)
	$(BIN)/pip --python $(@D)/bin/python install --quiet --no-compile $(PACKAGES_$*) --editable .
	touch $@

include cmake/test-c.mk

# apt and micromamba each allow one process at a time.
gateway-programs: | c-programs
.tools/envs/jetpack5/.installed: | $(ONNXRUNTIME_ROOT)/include
.tools/envs/jetpack6/.installed $(MEDIAMTX): | .tools/envs/jetpack5/.installed
