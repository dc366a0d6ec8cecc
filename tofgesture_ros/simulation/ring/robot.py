"""The ring's trajectory on the robot, and the robot parts in the ring's view."""

import dataclasses

import numpy as np

from tofgesture_ros.core.types import Array
from tofgesture_ros.simulation.motion.body import Capsules
from tofgesture_ros.simulation.vectors import (
    FORWARD,
    UP,
    Rng,
    build_rotation,
    cross,
    dot,
    ease_in_out,
    jitter_direction,
    log_uniform,
    normalize,
    orthogonalize,
    rotate_vectors,
    sample_noise,
)

STILL, DRIFT, TURN = "still", "drift", "turn"
WORKING_MOTIONS = ("pick", "pick", "polish", "roam")


@dataclasses.dataclass(frozen=True)
class RingPath:
    """The ring's positions (T, 3) and rotation matrices (T, 3, 3) in the room frame."""

    centres: Array
    turns: Array

    def to_ring_frame(self, points: Array) -> Array:
        """Transform `points` (T, 3) or (3,) from the room frame to the ring frame, per time."""
        return np.einsum("tij,ti->tj", self.turns, points - self.centres)


def sample_ring_path(
    rng: Rng, motion: str, times: Array, home: Array, home_rotation: Array, drift_scale: float
) -> RingPath:
    """Sample a path about the home pose. `drift_scale` (m) scales the `DRIFT` translation."""
    shift, angles = np.zeros((2, len(times), 3))
    if motion == DRIFT:
        shift = rng.uniform(0.03, 0.12) * drift_scale * sample_noise(rng, times, 3, 0.04, 0.22)
        angles = np.array([0.05, 0.05, 0.22]) * sample_noise(rng, times, 3, 0.03, 0.15)
        angles *= rng.uniform(0.2, 1)
    elif motion == "pick":
        shift, angles = np.hsplit(_sample_waypoint_motion(rng, times), 2)
    elif motion == TURN:
        angles = 1.5 * _sample_waypoint_motion(rng, times)[:, 3:]
    elif motion == "polish":
        axis = normalize(rng.normal(size=3))
        phase = 2 * np.pi * log_uniform(rng, 0.3, 2) * times
        first = orthogonalize(rng.normal(size=3), axis)
        loop = np.outer(np.cos(phase), first)
        loop += np.outer(np.sin(phase), rng.choice([0, 0.6, 1]) * cross(axis, first))
        shift = log_uniform(rng, 0.02, 0.13) * loop + 0.08 * sample_noise(rng, times, 3, 0.02, 0.1)
        angles = np.outer(np.cos(phase + rng.uniform(0, 6)), rng.normal(0, 0.12, 3))
        angles *= rng.random() < 0.4
    elif motion == "roam":
        shift = rng.uniform(0.1, 0.4) * sample_noise(rng, times, 3, 0.02, 0.3) * [1, 1, 0.4]
        angles = np.array([0.15, 0.15, 1.2]) * sample_noise(rng, times, 3, 0.02, 0.25)
        angles *= rng.uniform(0.2, 1)
        angles += rng.uniform(0, 0.05) * sample_noise(rng, times, 3, 0.5, 2)
    if motion != STILL:
        shift += rng.uniform(0, 0.001) * sample_noise(rng, times, 3, 3, 7)
    turns = home_rotation
    for index, axis in enumerate(np.eye(3)):
        turns = turns @ build_rotation(axis, angles[:, index])
    return RingPath(home + shift, turns)


def _sample_waypoint_motion(rng: Rng, times: Array) -> Array:
    """Return translations and angles (T, 6) for cycling through waypoints with dwell times."""
    waypoints = rng.normal(0, [0.22, 0.22, 0.13, 0.3, 0.3, 0.9], (rng.integers(2, 6), 6))
    waypoints[:, 3:] *= rng.random(3) < 0.6
    poses, now, leg = np.tile(waypoints[0], (len(times), 1)), rng.uniform(-1, 1), 0
    travel_s, dwell_s = log_uniform(rng, 0.5, 2.5), log_uniform(rng, 0.2, 2)
    while now < times[-1]:
        step = waypoints[(leg + 1) % len(waypoints)] - waypoints[leg % len(waypoints)]
        seconds = travel_s * rng.uniform(0.7, 1.4)
        poses += np.outer(ease_in_out((times - now) / seconds), step)
        now, leg = now + seconds + dwell_s * rng.uniform(0.3, 1.7), leg + 1
    return poses


def build_arm_links(rng: Rng, path: RingPath, away: Array) -> Capsules:
    """Return the arm that carries the ring, with its base in the direction `away`."""
    axis = path.turns[:, :, 2] * np.sign(path.turns[0, 2, 2] + 1e-6)
    wrist = path.centres + rng.uniform(0.1, 0.25) * axis
    base = path.centres[0] + rng.uniform(0.35, 0.7) * jitter_direction(rng, away * [1, 1, 0], 0.4)
    base_height = path.centres[0, 2] - rng.uniform(0, 0.5)
    base = np.tile(base * [1, 1, 0] + base_height * UP, (len(axis), 1))
    half = (wrist - base) / 2
    bend = np.sqrt(np.maximum(0.25 - dot(half, half), 0))
    elbow = base + half + bend * orthogonalize(UP, normalize(half))
    radius = rng.uniform(0.035, 0.07)
    links = [(base * [1, 1, 0], base, 1.3), (base, elbow, 1), (elbow, wrist, 0.8)]
    return Capsules.from_specs([("link", start, end, size * radius) for start, end, size in links])


def build_fixture(rng: Rng, path: RingPath, bearing: float) -> Capsules:
    """Return a gripper finger or bracket fixed to the ring, at the edge of its view."""
    distance = rng.uniform(0.08, 0.25)
    corner = distance * (rotate_vectors(FORWARD, UP, bearing) + rng.choice([-1, 1]) * 0.35 * UP)
    ends = np.array([corner, corner + rng.normal(0, [0.04, 0.04, 0.008])])
    capsule = Capsules(ends[None, :1], ends[None, 1:], rng.uniform(0.004, 0.015, 1), ("fixture",))
    return capsule.transform(path.turns, path.centres)


def build_cable(rng: Rng, times: Array, path: RingPath, direction: Array) -> Capsules:
    """Return a cable or hose that swings in the ring's view, optionally with a plug."""
    length = rng.uniform(0.25, 1.1)
    carrier = path.centres if rng.random() < 0.5 else path.centres[:1]
    top = carrier + log_uniform(rng, 0.12, 0.9) * direction + rng.uniform(0.4, 1) * length * UP
    phase = np.sqrt(9.81 / length) * rng.uniform(1, 1.3) * times[:, None] + rng.uniform(0, 7, 3)
    amplitude = 1 + 0.5 * sample_noise(rng, times, 3, 0.02, 0.2)
    sway = np.sin(phase) * amplitude * rng.uniform(0.01, 0.13, 3) * [1, 1, 0.1]
    knots = [top + share**1.5 * sway - share * length * UP for share in np.linspace(0, 1, 4)]
    radius = log_uniform(rng, 0.003, 0.016)
    capsules = [("cable", knots[index], knots[index + 1], radius) for index in range(3)]
    if rng.random() < 0.3:
        capsules.append(("cable", knots[3], knots[3] - 0.06 * UP, rng.uniform(0.012, 0.025)))
    return Capsules.from_specs(capsules)
