import importlib.util
import os
import tempfile
from pathlib import Path

import pytest

from tofgesture_ros.simulation.bridge import FaultInjector

# `colcon test` runs without the i2c extra. `make test` installs it, so it fails if that is missing.
if "COLCON" in os.environ and not importlib.util.find_spec("smbus2"):
    collect_ignore = ["test_driven.py"]


@pytest.fixture
def bench(tmp_path):
    """Creates `FaultBench` instances, and closes them afterwards."""
    benches = []

    def create_bench(*arguments, **settings):
        benches.append(FaultInjector(Path(tempfile.mkdtemp(dir=tmp_path)), *arguments, **settings))
        return benches[-1]

    yield create_bench
    for each in benches:
        each.close()
