"""Times `tofgesture evaluate` on a long simulated ring bag: `python -m benchmarks.bags 1`."""

import argparse
import dataclasses
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tofgesture_ros.recordings.bags.writer import STORAGE_PLUGINS, BagWriter
from tofgesture_ros.recordings.labels import Label
from tofgesture_ros.ring.frame import RATE_HZ
from tofgesture_ros.ring.geometry import RingGeometry
from tofgesture_ros.simulation.ring.scenarios import USER, render_random_scene

_SCENE_COUNT = 10
_EPOCH = 1_700_000_000.0


def write_long_bag(path: Path, hours: float, storage: str) -> int:
    """Repeat ten scenes (ten sensors, 15 Hz, half with gestures). Return the frame count."""
    scenes = (render_random_scene(USER, n, n % 2 == 0, 10) for n in itertools.count())
    full_rate = (scene for scene in scenes if abs(scene.scene.rate_hz - RATE_HZ) < 0.01)
    frame_count = 0
    with BagWriter(path, storage) as bag:
        bag.write_info(RingGeometry(), _EPOCH)
        for scene in itertools.cycle(itertools.islice(full_rate, _SCENE_COUNT)):
            if frame_count >= hours * 3600 * RATE_HZ:
                break
            start = _EPOCH + frame_count / RATE_HZ
            for frame in scene.frames(start):
                bag.write_frame(dataclasses.replace(frame, frame_id="tof_ring"))
                frame_count += 1
            for mark in (truth.mark for truth in scene.gestures):
                bag.write_label(Label(mark.start, mark.end, mark.label).shift_times(start))
    return frame_count


def measure_evaluate(bag: Path, *options: str) -> str:
    """Report the command's processor time and peak resident memory, including start-up."""
    command = [sys.executable, "-m", "tofgesture_ros", "evaluate", str(bag), "--json", *options]
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise SystemExit(f"evaluate ended with status {process.returncode}")
        output.seek(0)
        results = json.load(output)
    seconds = usage.ru_utime + usage.ru_stime
    return (
        f"{results['hours']:.2f} h, {results['recordings'][0]['gestures']} gestures: "
        f"{seconds:.0f} s of processor time, {results['hours'] * 3600 / seconds:.0f}x real time, "
        f"{usage.ru_maxrss * 1024 / 1e6:.0f} MB"
    )


def main() -> None:
    """Write the bag, which takes 140 MB an hour in TMPDIR, and evaluate it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hours", type=float)
    parser.add_argument("--storage", choices=list(STORAGE_PLUGINS), default="mcap")
    parser.add_argument("--report", type=Path, help="also time a run that writes this report")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        bag = Path(directory) / "shift"
        frame_count = write_long_bag(bag, arguments.hours, arguments.storage)
        print(frame_count, "simulated frames", flush=True)
        print("evaluate:", measure_evaluate(bag), flush=True)
        if arguments.report:
            print("with --report:", measure_evaluate(bag, "--report", str(arguments.report)))


if __name__ == "__main__":
    main()
