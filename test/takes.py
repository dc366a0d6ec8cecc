"""Synthetic takes of a gesture that no shipped model knows: a block that moves sideways."""

import numpy as np

from tofgesture_ros.camera.frame import CameraFrame
from tofgesture_ros.datasets.take import TakeStore
from tofgesture_ros.recordings.labels import Label, TakeMetadata
from tofgesture_ros.ring.frame import RingFrame
from tofgesture_ros.ring.geometry import RingGeometry

WAVE, GEOMETRY = "wave", RingGeometry(3)
_START_S, _END_S, _DURATION_S = 1.5, 3.5, 5.0


def create_wave_frames(sensor, seed):
    """Return one take's frames. In camera takes, the side alternates with `seed`."""
    rng, frames = np.random.default_rng(seed), []
    frequency_hz, depth_m = rng.uniform(1.3, 2), rng.uniform(0.35, 0.55)
    for time in np.arange(0, _DURATION_S, 1 / (15 if sensor == "ring" else 12)):
        offset, is_active = np.sin(2 * np.pi * frequency_hz * time), _START_S < time < _END_S
        if sensor == "ring":
            image, column = np.full((8, 24), 2.5, np.float32), round(10.5 + 3 * offset)
            image[2:6, column : column + 3] = depth_m if is_active else 2.5
            frames.append(RingFrame(100 + time, image + rng.normal(0, 0.003, (8, 24)).astype("f4")))
        else:
            image, column = rng.integers(88, 92, (120, 160), np.uint8), round(30 + 14 * offset)
            image[35:70, column : column + 20] += np.uint8(120 * is_active)
            frames.append(CameraFrame(100 + time, image[:, ::-1].copy() if seed % 2 else image))
    return frames


def write_wave_takes(output_directory, sensor, take_count):
    """Save takes as `tofgesture record` does, and return `output_directory`."""
    store, geometry = TakeStore(output_directory), GEOMETRY if sensor == "ring" else None
    for seed in range(take_count):
        label, metadata = Label(100 + _START_S, 100 + _END_S, WAVE), TakeMetadata("someone")
        store.save(create_wave_frames(sensor, seed), geometry, label, metadata)
    return output_directory
