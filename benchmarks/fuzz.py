"""Fuzzes parsers with mutated streams: `python -m benchmarks.fuzz [SECONDS [FORMAT...]]`."""

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))
from bridge.fuzzing import FUZZED_FORMATS, Fuzzer

if __name__ == "__main__":
    seconds = float(sys.argv[1]) if sys.argv[1:] else 180.0
    for name in sys.argv[2:] or FUZZED_FORMATS:
        fuzzer, start_time, stream_count = Fuzzer(name, seed=1), time.process_time(), 0
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            fuzzer.feed_stream()
            stream_count += 1
        print(
            f"{name}: {time.process_time() - start_time:.0f} s of CPU, {stream_count} streams, "
            f"{fuzzer.byte_count / 1e6:.0f} MB, "
            f"{fuzzer.reading_count} readings, {fuzzer.parser.corrupt_count} rejected, "
            f"state at most {fuzzer.max_state_bytes} bytes",
            flush=True,
        )
