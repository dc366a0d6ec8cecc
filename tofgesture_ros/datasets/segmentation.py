"""Finds the gesture in a take as the interval in which a hand is raised, without a model."""

import dataclasses

import numpy as np
from scipy import ndimage

from tofgesture_ros.camera.crop import OUTSIDE, Crop
from tofgesture_ros.core.types import Array
from tofgesture_ros.datasets.track import Track
from tofgesture_ros.ring.frame import SIDE
from tofgesture_ros.ring.geometry import ZONE_WIDTH

_REST_S, _MIN_DURATION_S, _MAX_GAP_S = 0.5, 0.4, 0.45
_MAX_RANGE_M, _MIN_CONTRAST_M, _HAND_DEPTH_M = 1.2, 0.08, 0.2
_MIN_AREA_M2, _MIN_FRACTION = 0.002, 0.003
_MIN_CONTRAST_GREY = 0.45
"""In square roots of a grey level, a scale on which shot noise is uniform."""


@dataclasses.dataclass(frozen=True)
class GestureInterval:
    """The interval in which a hand is raised, in seconds on the track's clock."""

    start: float
    end: float
    hand: Array | None = None
    """The median hand position in the ring's frame, in metres. None for a camera."""


def find_gesture_interval(track: Track) -> GestureInterval | None:
    """Return None if no hand is detected. At least one end of `track` must be the rest pose."""
    if len(track.times) < 5:
        return None
    first_frames = track.times <= track.times[0] + _REST_S
    last_frames = track.times >= track.times[-1] - _REST_S
    segment_track = _segment_ring_track if track.geometry else _segment_camera_track
    for rest_masks in ([first_frames, last_frames], [first_frames], [last_frames]):
        if interval := segment_track(track, rest_masks):
            return interval
    return None


def _segment_ring_track(track: Track, rest_masks: list[Array]) -> GestureInterval | None:
    assert track.geometry
    depths = track.frames[:, :-1].reshape(len(track.times), SIDE, -1)
    resting = np.concatenate([depths[rest] for rest in rest_masks])
    background = np.quantile(resting, 0.2, axis=0)
    raised = (depths < _MAX_RANGE_M) & (depths < background - _MIN_CONTRAST_M)
    # The edge of a swaying body is intermittent, but has the depth of the adjacent zones.
    for shift in np.ndindex(3, 5):
        adjacent = ndimage.shift(background, np.subtract(shift, (1, 2)), order=0, mode="grid-wrap")
        raised &= np.abs(depths - adjacent) > _MIN_CONTRAST_M
    # Remove readings that are isolated in space and time.
    raised &= ndimage.convolve(raised.astype(int), np.ones((3, 3, 3), int), mode="constant") >= 3
    nearest = np.where(raised, depths, np.inf).min((1, 2))
    if np.isfinite(nearest).sum() < 4:
        return None
    raised &= depths < np.quantile(nearest[np.isfinite(nearest)], 0.25) + _HAND_DEPTH_M
    areas = (raised * (ZONE_WIDTH * depths) ** 2).sum((1, 2))
    interval = _find_peak_run(track.times, areas, _MIN_AREA_M2, 0.25)
    if not interval:
        return None
    in_interval = (track.times >= interval.start) & (track.times <= interval.end)
    hand_depths = np.where(raised, depths, np.nan)[in_interval]
    points = np.concatenate([track.geometry.points(panorama) for panorama in hand_depths])
    return dataclasses.replace(interval, hand=np.median(points, axis=0))


def _segment_camera_track(track: Track, rest_masks: list[Array]) -> GestureInterval | None:
    crop = Crop(*track.frames.shape[1:])
    views = np.sqrt(track.frames.astype(np.float32) + 16)
    in_image = track.frames[0] != OUTSIDE
    if not in_image.any():
        return None
    # Compensate for exposure drift.
    views /= np.median(views[:, in_image] / views[0, in_image], axis=1)[:, None, None]
    resting = np.concatenate([views[rest] for rest in rest_masks])
    lower, upper = np.quantile(resting, [0.2, 0.8], axis=0)
    # A swaying body, or a shaking camera, only moves an edge to the adjacent pixels.
    lower, upper = ndimage.minimum_filter(lower, 3), ndimage.maximum_filter(upper, 3)
    changed = np.maximum(lower - views, views - upper) > _MIN_CONTRAST_GREY
    changed &= in_image & ~np.outer(crop.down < 0.75, np.abs(crop.across) < 0.8)  # omit the head
    foreground = ndimage.binary_opening(changed, np.ones((1, 2, 2), bool))
    return _find_peak_run(track.times, foreground.mean((1, 2)), _MIN_FRACTION, 0.2)


def _find_peak_run(times: Array, area: Array, floor: float, ratio: float) -> GestureInterval | None:
    peak = np.sort(area)[-4]
    active = np.flatnonzero(area >= max(floor, ratio * peak))
    runs = np.split(active, np.flatnonzero(np.diff(times[active]) > _MAX_GAP_S) + 1)
    run = max(runs, key=lambda run: area[run].sum())
    if len(run) < 4 or times[run[-1]] - times[run[0]] < _MIN_DURATION_S:
        return None
    return GestureInterval(float(times[run[0]]), float(times[run[-1]]))
