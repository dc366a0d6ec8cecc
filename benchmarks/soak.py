"""Soaks the driver with random faults on a simulated clock: `python -m benchmarks.soak [SETS]`."""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))
from bridge.soaking import ERROR_KEYS, run_soak

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for totals in run_soak(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, Path(directory)):
            print(totals, flush=True)
    sys.exit(any(totals[key] for key in ERROR_KEYS))
