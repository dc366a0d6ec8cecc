"""An arm near the ring, as spheres, seen by sensors mounted any way in any order."""

import numpy as np

from tofgesture_ros.ring.frame import to_panorama
from tofgesture_ros.ring.geometry import ZONE_RAYS, RingGeometry

# Outward, downward and radius: the hand, the forearm and the body behind them.
ARM = [(0, 0, 0.055), (0.08, 0.02, 0.035), (0.15, 0.05, 0.04), (0.22, 0.08, 0.045), (0.6, 0, 0.2)]


def render_panoramas(sensors, bearings, heights, rng):
    """Upright panoramas of a hand about 15 cm out, in a room, above a gripper."""
    ring = RingGeometry(sensors)
    rays = (ring.turns @ ZONE_RAYS.T).swapaxes(1, 2)
    depths = np.tile(np.where(rng.random((sensors, 64)) < 0.5, np.inf, 2.0), (len(bearings), 1, 1))
    wobble = np.sin(np.arange(len(bearings)) / 7 + rng.uniform(0, 6))
    for outward, downward, radius in ARM:
        out = 0.25 + outward + 0.03 * wobble
        up = heights - downward + 0.015 * np.roll(wobble, 9)
        centres = np.stack([out * np.cos(bearings), out * np.sin(bearings), up], -1)
        offsets = centres[:, None] - ring.origins
        along, length = np.einsum("tsk,szk->tsz", offsets, rays), (rays**2).sum(-1)
        gap = along**2 - length * ((offsets**2).sum(-1)[..., None] - radius**2)
        hit = np.where((gap > 0) & (along > 0), (along - np.abs(gap) ** 0.5) / length, np.inf)
        depths = np.minimum(depths, hit)
    depths[:, 0, 56:] = 0.09  # the gripper
    depths += rng.normal(0, 0.003, depths.shape)
    depths[rng.random(depths.shape) < 0.05] = np.nan
    return to_panorama(depths.reshape(-1, sensors, 8, 8))


def render_laps(sensors, rng, turns=2.4, frames=150):
    """The hand comes down from above, somewhere, and goes round."""
    progress = np.linspace(0, 1, frames)
    bearings = rng.uniform(0, 6.3) + 2 * np.pi * turns * progress
    return render_panoramas(sensors, bearings, np.interp(progress, [0, 0.05], [0.3, 0]), rng)


def render_rise(sensors, rng, frames=45):
    """Up past sensor 0, and down again."""
    heights = np.interp(np.linspace(0, 1, frames), [0.1, 0.6, 0.9], [-0.3, 0.2, -0.3])
    return render_panoramas(sensors, np.full(frames, rng.normal(0, 0.08)), heights, rng)


def render_idle(sensors, rng, frames=20):
    return render_panoramas(sensors, np.zeros(frames), np.full(frames, -5.0), rng)


def apply_wiring(upright, order, mountings):
    """Raw images (T, ids, 8, 8), where `order` has the id at each position."""
    ring = RingGeometry(len(order), mountings=tuple(mountings))
    raw = np.array([ring.to_raw_zones(panorama) for panorama in upright])
    return raw[:, np.argsort(order)].reshape(len(raw), -1, 8, 8)
