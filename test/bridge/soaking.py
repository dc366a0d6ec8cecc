"""A soak test of the driver with random faults. benchmarks/soak.py runs it for longer."""

import collections
import resource
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tofgesture_ros.bridge.sensor import StatusMask
from tofgesture_ros.core.node_settings import ScriptSettings
from tofgesture_ros.ring.frame import RATE_HZ, ZONES, RingFrame, to_images
from tofgesture_ros.ring.geometry import RingGeometry
from tofgesture_ros.simulation.bridge import Fault, FaultInjector, build_readings
from tofgesture_ros.simulation.ring.scenarios import render_ring_script

ERROR_KEYS = ("unaccounted", "corrupt published", "stamps backward")
MISSING = np.full(ZONES, np.nan, np.float32).tobytes()
SETTLE_SETS = 30
"""Clean sets after each fault, so that no frame is lost unseen just before a reboot."""


class Audit:
    """Checks the published sets against what the sensors measured."""

    def __init__(self, measured: list[set[bytes]]) -> None:
        self.published = self.corrupt = self.backward = 0
        self._measured, self._stamp = measured, 0.0

    def check_frames(self, frames: list[RingFrame]) -> None:
        """Count the sets' sensor frames, and those that no sensor measured."""
        for frame in frames:
            self.backward += frame.stamp <= self._stamp
            self._stamp = frame.stamp
            images = to_images(frame.panorama).tobytes()
            for sensor, measured in enumerate(self._measured):
                image = images[sensor * len(MISSING) : (sensor + 1) * len(MISSING)]
                if image != MISSING:
                    self.published += 1
                    self.corrupt += image not in measured


def get_resident_mb() -> float:
    """This process's resident memory now."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def run_soak(
    set_count: int, directory: Path, seed: int = 0, max_gap: int = 200
) -> Iterator[dict[str, object]]:
    """Send `set_count` sets, with faults up to `max_gap` apart; yield totals at each tenth."""
    rng, geometry, mask = np.random.default_rng(seed), RingGeometry(), StatusMask()
    panoramas = render_ring_script(ScriptSettings(("wave",)), geometry).panoramas
    scene = [build_readings(geometry, panorama, 0, 0) for panorama in panoramas]
    measured: list[set[bytes]] = [set() for _ in range(geometry.sensors)]
    for sensor, distances, statuses, *_ in (reading for each in scene for reading in each):
        measured[sensor].add(mask.compute_depths(distances, statuses).tobytes())
    audit, bench = Audit(measured), FaultInjector(directory, geometry.sensors, seed=seed)
    bench.device_s, bench.drift = 4290.0, -200e-6  # the microseconds wrap within five seconds
    faults: collections.Counter[str] = collections.Counter()
    sent, tenths, start_time = 0, 0, time.process_time()
    while sent < set_count:
        fault = list(Fault)[rng.integers(1, len(Fault))]
        # Were reboots as common as the rest, the device's clock and counter would never wrap.
        if fault is Fault.REBOOT and sent // 100_000 % 2:
            continue
        faults[fault.name.lower()] += 1
        bench.faulty_sensor = int(rng.integers(geometry.sensors))
        length = int(rng.integers(1, 6 if fault is Fault.FLOOD else 30))
        clean = [Fault.NONE] * (SETTLE_SETS + int(rng.integers(max_gap)))
        for step in clean + [fault] * length + clean[:SETTLE_SETS]:
            audit.check_frames(bench.send(scene[sent % len(scene)], step))
            sent += 1
        bench.reader.get_health()
        if sent >= (tenths + 1) * set_count / 10:
            tenths += 1
            for _ in range(3):  # lets the last set stop waiting for a sensor that skipped it
                audit.check_frames(bench.send([]))
            yield {
                "sets": sent,
                "faults": dict(faults),
                **_get_totals(bench, audit),
                "resident MB": round(get_resident_mb(), 1),
                "times real time": round(sent / RATE_HZ / (time.process_time() - start_time)),
            }
    bench.close()


def _get_totals(bench: FaultInjector, audit: Audit) -> dict[str, object]:
    dropped = collections.Counter(lost=sum(sensor.lost_count for sensor in bench.reader.sensors))
    for sensor in bench.reader.sensors:
        dropped.update(sensor.drop_counts)
    return {
        "frames made": bench.reading_count,
        "published": audit.published,
        "dropped": dict(dropped),
        "unaccounted": bench.reading_count - audit.published - dropped.total(),
        "corrupt published": audit.corrupt,
        "stamps backward": audit.backward,
    }
