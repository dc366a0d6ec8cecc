"""Simulated people who wave, which no shipped model recognises, or do ordinary work.

The tests of `record` and `train` use them, and so does `benchmarks.custom_gesture`.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tofgesture_ros.cli.recording_session import (
    CAMERA_RATE_HZ,
    WORK_TAKE_S,
    Frame,
    FrameQueue,
    Prompt,
    RecordingSession,
)
from tofgesture_ros.core.types import RING
from tofgesture_ros.datasets.take import TakeStore
from tofgesture_ros.events.event import NONE
from tofgesture_ros.ring.frame import RATE_HZ
from tofgesture_ros.ring.geometry import RingGeometry
from tofgesture_ros.simulation.camera.appearance import Appearance
from tofgesture_ros.simulation.camera.scene import CameraScene, RenderedVideo
from tofgesture_ros.simulation.camera.sensor import ImageSensorModel
from tofgesture_ros.simulation.motion import camera_activities, ring_activities, ring_gestures
from tofgesture_ros.simulation.motion.actor import Annotation
from tofgesture_ros.simulation.motion.body import DIRECTION, LEFT, POSITION, RIGHT, Body
from tofgesture_ros.simulation.motion.camera_actor import CameraActor, PinholeCamera
from tofgesture_ros.simulation.motion.ring_actor import RingActor
from tofgesture_ros.simulation.ring import robot, room
from tofgesture_ros.simulation.ring.scenarios import sample_ring_orientation
from tofgesture_ros.simulation.ring.scene import PersonPlacement, RenderedRingScene, RingScene
from tofgesture_ros.simulation.ring.sensor import DepthSensorModel
from tofgesture_ros.simulation.vectors import FORWARD, UP, Rng, rotate_vectors

WAVE = "wave"
LEAD_IN_S, TAKE_S = 1.5, 5.5


def perform_ring_wave(actor: RingActor) -> None:
    """Move an open palm two to four times from side to side, 14 to 30 cm across."""
    rng = actor.rng
    frequency_hz = rng.uniform(1.3, 2.4)
    count = ring_gestures.sample_cycles(
        actor, rng.uniform(2, min(4, 2.3 * frequency_hz)), frequency_hz
    )
    palm = ring_gestures.sample_open_palm(actor, actor.sample_anchor())
    swing = np.sin(2 * np.pi * count + rng.uniform(0, 7))
    track = np.tile(palm, (len(count), 1))
    track[:, POSITION] += np.outer(rng.uniform(0.07, 0.15) * swing, actor.sideways)
    track[:, DIRECTION] += np.outer(rng.uniform(0.1, 0.6) * swing, actor.sideways)
    ring_gestures.play_tracks(actor, {actor.side: track})
    start, size = (
        actor.now - count[-1] / frequency_hz,
        ring_gestures.HAND_LENGTH_M * actor.body.hand_scale,
    )
    actor.annotations.append(
        Annotation(WAVE, WAVE, actor.side, start, start + 2 / frequency_hz, actor.now, size)
    )


def render_ring_take(
    rng: Rng, label: str, body: Body, distance: float, side: int, sensors: int = 10
) -> RenderedRingScene:
    """Render one take, at any bearing of an upright ring, in a random room with a random sensor."""
    actor = RingActor(body, rng, rotate_vectors(FORWARD, UP, rng.normal(0, 0.2)), distance)
    if actor.side != side:
        actor.side, actor.anchor[1] = side, -actor.anchor[1]
    actor.hold_pose(LEAD_IN_S)
    work = [name for name in ring_activities.GENERAL_ACTIVITIES if name != WAVE]
    if label == WAVE:
        perform_ring_wave(actor)
    elif label != NONE:
        ring_gestures.GESTURES[label](actor, ring_gestures.STYLES[label][1])
    while label == NONE and actor.now < WORK_TAKE_S:
        ring_activities.perform_ring_activity(actor, work[rng.integers(len(work))])
        actor.lower_hands(0.7)
    actor.lower_hands(0.6)
    seconds = LEAD_IN_S + (WORK_TAKE_S if label == NONE else TAKE_S)
    geometry, times = RingGeometry(sensors), np.arange(0, seconds, 1 / RATE_HZ)
    ring_position = actor.anchor + (distance + geometry.radius_m) * actor.toward
    bearing = np.radians(rng.uniform(0, 360 if sensors == 10 else 36 * (sensors - 1)))
    orientation = sample_ring_orientation(rng, -actor.toward, bearing, upright=True)
    path = robot.sample_ring_path(rng, robot.STILL, times, ring_position, orientation, 0)
    hand_clearance = actor.anchor + 0.15 * np.vstack([np.eye(3), -np.eye(3)])
    clearance = np.vstack(
        [np.linspace(ring_position, actor.anchor, 8), hand_clearance, actor.anchor * [0, 0, 1]]
    )
    boxes = [room.build_walls(rng, np.vstack([clearance, [-0.2, 0, 1]]))]
    boxes += room.build_furniture(rng, ring_position, -actor.toward, clearance)
    scene = RingScene(geometry, times, path, ring_position, [PersonPlacement(actor)], boxes)
    scene.sensor = DepthSensorModel.random(rng)
    return scene.render(rng)


def perform_camera_wave(actor: CameraActor, side: int) -> None:
    """Move an open palm two or three times from side to side, 14 to 32 cm across."""
    rng = actor.rng
    amplitude_m, period = rng.uniform(0.07, 0.16), rng.uniform(0.5, 0.9)
    centre = actor.get_visible_point(side, rng.uniform(0.15, 0.33), rng.uniform(-0.25, 0.08), 0.18)
    palm = actor.sample_hand(side, centre, [0.1, 0.1, 1], [1, 0, 0], actor.sample_flat_curl())
    swing = np.zeros_like(palm)
    swing[POSITION][1], swing[DIRECTION][1] = amplitude_m, rng.uniform(0.2, 0.7)
    swing *= rng.choice([-1, 1])
    actor.reach_targets({side: palm + swing}, rng.uniform(0.45, 0.9))
    start, times = actor.now, actor.get_key_times(period * rng.integers(4, 7) / 2)
    actor.append_keys({side: palm + np.cos(2 * np.pi * times / period)[:, None] * swing})
    actor.annotations.append(Annotation(WAVE, WAVE, side, start, start + 2 * period, actor.now))
    actor.lower_hand(side)


def render_camera_take(
    rng: Rng, label: str, body: Body, appearance: Appearance, camera: PinholeCamera, side: int
) -> tuple[RenderedVideo, list[Annotation]]:
    """Render one take of a wave or of work, in a random room with a random sensor."""
    actor = CameraActor(body, camera, rng)
    actor.hold_pose(LEAD_IN_S)
    if label == WAVE:
        perform_camera_wave(actor, side)
    while label == NONE and actor.now < WORK_TAKE_S:
        camera_activities.perform_activity(
            actor, str(rng.choice([a for a in camera_activities.CAMERA_ACTIVITIES if a != WAVE]))
        )
    seconds = LEAD_IN_S + (WORK_TAKE_S if label == NONE else TAKE_S)
    times = np.arange(0, seconds, 1 / CAMERA_RATE_HZ)
    return RenderedVideo(
        rng, CameraScene([(actor, appearance)], ImageSensorModel.random(rng)), times, 240
    ), actor.annotations


class Performer(FrameQueue):
    """Replaces a live sensor with one simulated person who follows the prompts of `record`."""

    def __init__(self, sensor: str, seed: int, sensors: int = 10) -> None:
        super().__init__("")
        self._sensor, self._sensors, self._rng = sensor, sensors, np.random.default_rng(seed)
        self._body = Body.random(self._rng) if sensor == RING else Body()
        self._appearance = Appearance()
        self.geometry = RingGeometry(sensors) if sensor == RING else None
        self._label, self._take_count = NONE, 0
        self._take_frames: Iterable[Frame] = iter(())

    def read_prompt(self, line: str) -> None:
        """Read the next take's label from a line that `record` prints."""
        if line.lstrip().startswith("Take"):
            self._label = line.split()[-1]

    def discard_frames(self) -> None:
        """Begin the next take, with the other hand and from another distance."""
        self._take_frames = iter(self.render_take(self._label))

    def get_frame(self) -> Frame | None:
        """Return the take's next frame, or None at its end."""
        return next(self._take_frames, None)

    def render_take(self, label: str) -> list[Frame]:
        """Return the frames of one take."""
        self._take_count += 1
        rng, side, distance_index = (
            self._rng,
            (LEFT, RIGHT)[self._take_count % 2],
            self._take_count % 3,
        )
        if self._sensor == RING:
            distance = (0.3, 0.5, 0.7)[distance_index]
            frames = render_ring_take(
                rng, label, self._body, distance, side, self._sensors
            ).frames()
        else:
            camera = PinholeCamera.from_distance(self._body, (0.7, 1.2, 1.8)[distance_index])
            frames, _ = render_camera_take(rng, label, self._body, self._appearance, camera, side)
        return [
            dataclasses.replace(one, stamp=one.stamp + 100 * self._take_count) for one in frames
        ]


def record_takes(
    output_directory: Path, performer: Performer, labels: Sequence[str], person: str = "someone"
) -> list[str]:
    """Save a take of each label through the session that `record` runs, and return its lines."""
    lines = []

    def log_line(line: str) -> None:
        lines.append(line)
        performer.read_prompt(line)

    prompts = [Prompt(name, WORK_TAKE_S if name == NONE else TAKE_S, name) for name in labels]
    RecordingSession(performer, TakeStore(output_directory), person, 1, log_line).run(prompts)
    return lines
