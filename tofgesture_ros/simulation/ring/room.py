"""Walls, furniture and clutter around the ring."""

import numpy as np

from tofgesture_ros.core.types import Array
from tofgesture_ros.simulation.motion.body import Capsules
from tofgesture_ros.simulation.ring.raycast import Box
from tofgesture_ros.simulation.vectors import UP, Rng, build_rotation, jitter_direction, log_uniform


def build_bench(rng: Rng, height: float) -> Box:
    """Return a table top or a cabinet in front of the operator, with its top at `height`."""
    depth, width = rng.uniform(0.25, 0.6), rng.uniform(0.45, 1)
    thickness = 0.02 if rng.random() < 0.6 else height / 2
    centre = np.array([0.2 + depth, rng.normal(0, 0.1), height - thickness])
    return Box(centre, np.array([depth, width, thickness]), np.eye(3))


def build_walls(rng: Rng, keep_clear: Array) -> Box:
    """Return a hollow box that contains all points of `keep_clear`, often with a close wall."""
    rotation = build_rotation(UP, rng.uniform(0, np.pi))
    local = keep_clear @ rotation
    margins = np.array([[log_uniform(rng, 0.12, 8) for _ in range(3)] for _ in range(2)])
    low, high = local.min(0) - margins[0], local.max(0) + margins[1]
    low[2], high[2] = min(0, local[:, 2].min() - 0.05), max(high[2], rng.uniform(2.3, 5))
    return Box(rotation @ (low + high) / 2, (high - low) / 2, rotation, hollow=True)


def build_furniture(rng: Rng, ring: Array, facing: Array, keep_clear: Array) -> list[Box]:
    """Return cabinets, panels and shelves near `ring` that avoid the points `keep_clear`."""
    boxes = []
    for _ in range(rng.integers(0, 7)):
        half_size = np.array([log_uniform(rng, 0.015, 0.5) for _ in range(3)])
        distance = log_uniform(rng, 0.15, 1.6) + half_size.min()
        centre = ring + distance * _sample_direction(rng, facing)
        if rng.random() < 0.4:
            centre[2] = half_size[2] = max(0.1, centre[2] + rng.normal(0, 0.3)) / 2
        axis = UP if rng.random() < 0.8 else jitter_direction(rng, UP, 2)
        box = Box(centre, half_size, build_rotation(axis, rng.uniform(0, np.pi)))
        if box.get_clearance(keep_clear) > 0.09:
            boxes.append(box)
    return boxes


def build_obstacle(rng: Rng, ring: Array, facing: Array, keep_clear: Array) -> list[Box]:
    """Return one box just in front of `ring`, or none if it would touch `keep_clear`."""
    half_size = np.array([log_uniform(rng, *span) for span in ((0.01, 0.2), (0.02, 0.5), (0.1, 1))])
    centre = ring + (log_uniform(rng, 0.12, 0.9) + half_size[0]) * facing
    centre += rng.uniform(-1, 1) * half_size[2] * UP
    heading = np.arctan2(facing[1], facing[0]) + rng.normal(0, 0.5)
    box = Box(centre, half_size, build_rotation(UP, heading))
    return [box] if box.get_clearance(keep_clear) > 0.08 else []


def build_posts(rng: Rng, ring: Array, facing: Array, keep_clear: Array) -> list[Capsules]:
    """Return posts, rails and pipes near `ring` that avoid the points `keep_clear`."""
    posts = []
    for _ in range(rng.integers(0, 5)):
        middle = ring + log_uniform(rng, 0.18, 1.3) * _sample_direction(rng, facing)
        half = log_uniform(rng, 0.1, 1.5) * jitter_direction(rng, UP, int(rng.choice([0, 2])))
        radius = log_uniform(rng, 0.008, 0.12)
        line = middle + np.outer(np.linspace(-1, 1, 21), half)
        if np.linalg.norm(line[:, None] - keep_clear, axis=-1).min() > radius + 0.09:
            posts.append(Capsules(line[None, :1], line[None, -1:], np.array([radius]), ("post",)))
    return posts


def _sample_direction(rng: Rng, facing: Array) -> Array:
    """Sample a direction from the ring, biased toward `facing`."""
    return jitter_direction(rng, facing + rng.normal(0, [0.9, 0.9, 0.2]), 0.05)
