"""Vector geometry and random sampling, vectorised over leading axes."""

import numpy as np
from numpy.typing import ArrayLike

from tofgesture_ros.core.types import Array

Rng = np.random.Generator
FORWARD, LEFTWARD, UP = np.eye(3)


def dot(a: Array, b: Array) -> Array:
    """Dot products along the last axis, which is kept for broadcasting."""
    return np.asarray(np.einsum("...i,...i->...", a, b))[..., None]


def cross(a: Array, b: Array) -> Array:
    """Cross products; several times cheaper than `np.cross` on short tracks."""
    return np.asarray(a[..., [1, 2, 0]] * b[..., [2, 0, 1]] - a[..., [2, 0, 1]] * b[..., [1, 2, 0]])


def normalize(vectors: ArrayLike) -> Array:
    """Return `vectors` scaled to unit length."""
    array = np.asarray(vectors, float)
    return np.asarray(array / np.sqrt(dot(array, array) + 1e-12))


def orthogonalize(vectors: Array, axis: Array) -> Array:
    """Return the normalised component of `vectors` perpendicular to the unit `axis`."""
    return normalize(vectors - dot(vectors, axis) * axis)


def rotate_vectors(vectors: Array, axis: Array, angles: ArrayLike) -> Array:
    """`vectors` rotated about the unit `axis` by `angles` in radians."""
    angle = np.asarray(angles)[..., None]
    along = dot(vectors, axis) * axis
    return np.asarray(
        along + (vectors - along) * np.cos(angle) + cross(axis, vectors) * np.sin(angle)
    )


def build_rotation(axis: Array, angles: ArrayLike) -> Array:
    """Rotation matrices (..., 3, 3) about the unit `axis`."""
    return np.stack([rotate_vectors(basis, axis, angles) for basis in np.eye(3)], axis=-1)


def jitter_direction(rng: Rng, direction: ArrayLike, deviation: float) -> Array:
    """Return `direction`, normalised, with Gaussian noise of `deviation` (rad) on each axis."""
    return normalize(normalize(direction) + rng.normal(0, deviation, 3))


def log_uniform(rng: Rng, low: float, high: float) -> float:
    """Sample from the log-uniform distribution between `low` and `high`."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def ease_in_out(progress: Array) -> Array:
    """Map `progress` in [0, 1] to the minimum-jerk profile of a human reach."""
    x = np.clip(progress, 0, 1)
    return np.asarray(x**3 * (10 - 15 * x + 6 * x * x))


def sample_noise(rng: Rng, times: Array, channels: int, low_hz: float, high_hz: float) -> Array:
    """Sample noise (T, channels) of unit deviation, band-limited to `low_hz`..`high_hz`."""
    wave_count = 4
    speeds = 2 * np.pi * rng.uniform(low_hz, high_hz, (channels, wave_count))
    phases = times[:, None, None] * speeds + rng.uniform(0, 2 * np.pi, (channels, wave_count))
    return np.asarray(np.sin(phases.astype(np.float32)).sum(-1) * np.sqrt(2 / wave_count))
