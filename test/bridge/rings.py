"""Helpers that convert scenes to readings and inspect the driver's output."""

import functools

import numpy as np
import scripted
from scenes import render_scene

from tofgesture_ros.api import Pipeline
from tofgesture_ros.bridge.sensor import StatusMask
from tofgesture_ros.core.types import Level
from tofgesture_ros.ring.frame import to_images
from tofgesture_ros.ring.geometry import RingGeometry
from tofgesture_ros.simulation.bridge import build_readings


@functools.cache
def create_reading_sets(sensors=10, *acts, pause_frames=62):
    """The scripted gestures (16 s by default), or simulated `acts` for the shipped weights."""
    if acts:
        panoramas = render_scene(acts, sensors).panoramas
    else:
        panoramas = scripted.create_panoramas(sensors=sensors, pause_frames=pause_frames)
    return [build_readings(RingGeometry(sensors), image, 0, 0) for image in panoramas]


def send_sets(bench, sets, *fault):
    return [frame for readings in sets for frame in bench.send(readings, *fault)]


def recognize_labels(frames, shipped_weights=False):
    model = "" if shipped_weights else scripted.get_model_path()
    recognizer = Pipeline({"recognizer": {"model": model}}).ring
    return [event.label for frame in frames for event in recognizer.step(frame)]


def get_depths(reading):
    return StatusMask().compute_depths(reading.distances_mm, reading.statuses)


def get_raw_depths(frames):
    """Depths (frames, sensors, 64) in raw zone order."""
    return to_images(np.array([frame.panorama for frame in frames])).reshape(len(frames), -1, 64)


def get_faults(reader):
    return {item.name: item.message for item in reader.get_health() if item.level != Level.OK}


def get_fault_text(reader):
    return " ".join(get_faults(reader).values())
