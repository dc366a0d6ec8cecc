"""Tests for label leakage: whether the frame before a gesture predicts its label."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import distance

from tofgesture_ros.core.types import MAX_SENSORS, Array
from tofgesture_ros.datasets.dataset import TakeCache
from tofgesture_ros.datasets.splits import sample_takes
from tofgesture_ros.datasets.take import Take
from tofgesture_ros.datasets.track import Track
from tofgesture_ros.events.event import NONE
from tofgesture_ros.ring.frame import SIDE, to_images
from tofgesture_ros.ring.scorer import FARTHEST_M

_MAX_EXAMPLE_COUNT, _PERMUTATION_COUNT = 200, 999
_LEAD_TIME_S = 1.0


class Leakage(NamedTuple):
    """The result of a leave-one-out nearest-neighbour classifier on pre-gesture frames."""

    correct_count: int
    total_count: int
    chance_count: float
    """The mean `correct_count` with permuted labels."""
    p_value: float

    @property
    def is_significant(self) -> bool:
        """Whether the accuracy is both well above chance and statistically significant."""
        margin = 0.3 * (self.total_count - self.chance_count)
        return self.p_value <= 0.01 and self.correct_count >= self.chance_count + margin

    def describe(self) -> str:
        """Format the result as one line."""
        correct_count, total_count, chance_count, _ = self
        counts = f"{correct_count} of {total_count} takes, against {chance_count:.0f} by chance"
        if not self.is_significant:
            return f"The frames before a gesture do not predict its label ({counts})."
        return (
            f"The frames before a gesture predict its label ({counts}): a model can learn the "
            "background instead of the hand, which inflates every score. Record each gesture at "
            "the same positions, in random order, as tofgesture record does."
        )


def measure_leakage(takes: Sequence[Take], cache: TakeCache) -> Leakage | None:
    """Run a permutation test. Return None with fewer than two labels. Raises `UserError`."""
    rng = np.random.default_rng(0)
    takes = sample_takes(takes, _MAX_EXAMPLE_COUNT, 0)
    names, features = [], []
    for take in takes:
        step = len(take.timed_labels) // (_MAX_EXAMPLE_COUNT // len(takes) + 1) + 1
        examples = [(label.name, label.start - _LEAD_TIME_S) for label in take.timed_labels[::step]]
        if take.label != NONE or not take.timed_labels:
            examples.append((take.label, 0))
        names += [name for name, _ in examples]
        features += [_extract_features(cache.load(take).track, time) for _, time in examples]
    if len(set(names)) < 2:
        return None
    labels, distances = np.array(names), distance.squareform(distance.pdist(features, "cityblock"))
    np.fill_diagonal(distances, np.inf)
    order = rng.permutation(len(labels))  # ties must not favour a take in the same directory
    nearest = order[distances[:, order].argmin(1)]
    correct_count = int((labels[nearest] == labels).sum())
    permuted = rng.permuted(np.tile(labels, (_PERMUTATION_COUNT, 1)), axis=1)
    chance_counts = (permuted[:, nearest] == permuted).sum(1)
    p_value = (1 + (chance_counts >= correct_count).sum()) / (1 + _PERMUTATION_COUNT)
    return Leakage(correct_count, len(labels), float(chance_counts.mean()), float(p_value))


def _extract_features(track: Track, time: float) -> Array:
    frame = track.frames[min(int(np.searchsorted(track.times, time)), len(track.times) - 1)]
    if not track.geometry:
        return frame[::2, ::2].ravel().astype(float)
    images = np.full((MAX_SENSORS, SIDE, SIDE), FARTHEST_M)
    images[: track.geometry.sensors] = to_images(frame[:-1].reshape(SIDE, -1))
    return np.log(images).ravel()
