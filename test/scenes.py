"""Simulated ring scenes, for tests of the shipped weights. Tests of logic use `scripted`."""

import functools

import numpy as np

from tofgesture_ros.core.node_settings import ScriptSettings
from tofgesture_ros.ring.geometry import RingGeometry
from tofgesture_ros.simulation.ring.scenarios import render_ring_script

SCRIPT = ["come_here", "spin", "stop"]


@functools.cache
def render_scene(acts=ScriptSettings.acts, sensors=10, **settings):
    return render_ring_script(ScriptSettings(acts, **settings), RingGeometry(sensors))


def render_held_palm(frame_count, seed=0):
    """Return the panoramas of a palm that rises and then stays up for `frame_count` more."""
    recording = render_scene(("stop",), seed=seed)
    end = int(recording.gestures[0].mark.end * 15)
    held = np.random.default_rng(0).integers(end - 6, end, frame_count)
    return recording.panoramas[[*range(end), *held]]


def get_labels(events):
    return [event.label for event in events]


def recognize_frames(core, frames):
    return [event for frame in frames for event in core.step(frame)]
