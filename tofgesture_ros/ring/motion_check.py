"""Checks, by geometry alone, that a motion command came from a moving hand."""

import collections

import numpy as np

from tofgesture_ros.core.types import Array
from tofgesture_ros.ring.geometry import RingGeometry

_HISTORY_FRAMES, _LAG_FRAMES = 30, 6
_MAX_DEPTH_M, _MIN_CURVATURE_M = 2.0, 0.01
_MIN_ZONE_COUNT, _OSCILLATING_SHARE = 100, 0.75
_TRAVEL_FRAMES, _HAND_RADIUS_M, _MIN_TRAVEL_M = 14, 0.1, 0.01


class MotionCheck:
    """Keeps the last two seconds of panoramas, and analyses them on demand."""

    def __init__(self, geometry: RingGeometry) -> None:
        self.geometry = geometry
        self.history: collections.deque[Array] = collections.deque(maxlen=_HISTORY_FRAMES)

    def add_frame(self, panorama: Array, after_break: bool) -> None:
        """Take the next frame, which the caller must not modify."""
        if after_break:
            self.history.clear()
        self.history.append(panorama)

    def is_hand_moving(self, position: Array) -> bool:
        """Return whether the surface at `position` has just moved, and the ring is steady."""
        return self._measure_travel(position) >= _MIN_TRAVEL_M and not self._is_ring_oscillating()

    def _measure_travel(self, position: Array) -> float:
        """Return the range, in metres, of that surface's centroid over about the last second."""
        centroids = []
        for panorama in list(self.history)[-_TRAVEL_FRAMES:]:
            points = self.geometry.points(panorama)
            offsets = points - position
            weights = np.exp(np.square(offsets).sum(1) / (-2 * _HAND_RADIUS_M**2))
            areas = weights * np.square(points).sum(1)
            centroids.append(areas @ offsets / (areas.sum() + 0.02))
        if len(centroids) < 3:
            return 0.0
        filtered = np.median([centroids[:-2], centroids[1:-1], centroids[2:]], axis=0)
        return float(np.linalg.norm(np.ptp(filtered, axis=0)))

    def _is_ring_oscillating(self) -> bool:
        """Return whether nearly every surface in view keeps accelerating, beyond its noise.

        When the robot polishes or stirs, a still object looks to one sector like a circling hand.
        """
        if len(self.history) <= 2 * _LAG_FRAMES:
            return False
        depths = np.reshape(self.history, (len(self.history), -1))
        near = depths < _MAX_DEPTH_M
        depths = np.where(near, depths, np.nan)[:, near.mean(0) > 0.8]
        if depths.shape[1] < _MIN_ZONE_COUNT:  # so few that the operator could fill them all
            return False
        is_oscillating = _measure_curvature(
            depths, _LAG_FRAMES
        ) > _MIN_CURVATURE_M + 1.5 * _measure_curvature(depths, 1)
        return bool(is_oscillating.mean() > _OSCILLATING_SHARE)


def _measure_curvature(depths: Array, lag: int) -> Array:
    """Return each zone's median absolute second difference at a spacing of `lag` frames."""
    second_difference = depths[: -2 * lag] - 2 * depths[lag:-lag] + depths[2 * lag :]
    return np.median(np.nan_to_num(np.abs(second_difference)), axis=0)
