# Each target sets up .venv. In a sourced ROS it uses that ROS and its Python; elsewhere it uses
# the Python in .python-version and installs the real rclpy from PyPI.
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

ifdef ROS_DISTRO
# ROS's and apt's extension modules are compiled for the system's numpy, so pip must keep it.
PACKAGE := --editable . "numpy==$$($(BIN)/python -c 'import numpy; print(numpy.__version__)')"
else
PACKAGE := --editable '.[ros]'
endif

.PHONY: setup demo lint test bench FORCE

setup: .venv/run.stamp

demo: .venv/run.stamp
	$(BIN)/python -m tofgesture_ros demo

lint: .venv/test.stamp
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m mypy

# One thread each, since two workers share the cores. ROS's own pytest plugins are not needed.
test: export OMP_NUM_THREADS = 1
test: lint
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(BIN)/python -m pytest -p xdist -n 2 --dist loadfile

bench: .venv/test.stamp
	$(BIN)/python -m benchmarks

.venv/pyvenv.cfg: FORCE
	@scripts/create_venv.sh

# Release 0.2 installed opencv-python-headless, which owns the same files as the contrib wheel.
.venv/run.stamp: setup.py .venv/pyvenv.cfg
	$(BIN)/python -m pip uninstall -qq --yes opencv-python-headless
	$(INSTALL) $(PACKAGE)
	touch $@

.venv/test.stamp: .venv/run.stamp
	$(INSTALL) $(PACKAGE) --editable '.[train,test,lint,bench,i2c]'
	touch $@
