"""Sorts a sensor's stored frames and assigns them monotonic times."""

import bisect
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tofgesture_ros.core.types import Array

MAX_PAUSE_S = 86400.0
"""A longer interval between frames is treated as a clock step, not as a pause."""
_MAX_JITTER_S = 0.5
_MAX_RECORDER_STALL_S = 60.0
_OUTLIER_DISTANCE_S = 2.0
_MAX_OUTLIER_COUNT = 3


class Timeline(NamedTuple):
    """Each array has one element for each frame that is to be read, in reading order."""

    indices: Array
    """The frame's index in storage order."""
    times: Array
    """Seconds on the recorder's clock, with the steps of that clock removed."""
    stamps: Array
    """The header stamp, or 0 for an outlier."""


def build_timeline(recorded: Array, stamps: Array, checksums: Array) -> Timeline:
    """Build it from each frame's recorded time (s), stamp (s) and checksum, in storage order.

    Duplicates are dropped, and so are frames whose times are outliers on both clocks.
    """
    if len(recorded) < 2:
        return Timeline(np.arange(len(recorded)), recorded, stamps)
    if np.median(np.diff(recorded)) == 0 < np.median(np.diff(stamps)):
        recorded = stamps  # the recorder's clock is constant or coarse
    time_outliers, stamp_outliers = _find_outliers(recorded), _find_outliers(stamps)
    inliers = np.flatnonzero(~time_outliers)
    recorded = recorded.copy()
    for index in np.flatnonzero(time_outliers):
        neighbour = inliers[max(int(np.searchsorted(inliers, index)) - 1, 0)]
        interval = stamps[index] - stamps[neighbour]
        stamp_outliers[index] |= abs(interval) > _OUTLIER_DISTANCE_S
        recorded[index] = recorded[neighbour] + interval
    indices = np.flatnonzero(~(time_outliers & stamp_outliers))
    indices = indices[_sort_frames(recorded[indices], stamps[indices], checksums[indices])]
    recorded, stamps = recorded[indices], np.where(stamp_outliers, 0.0, stamps)[indices]
    return Timeline(indices, _remove_clock_steps(recorded, stamps), stamps)


def reorder_items[Item](items: Iterable[Item], indices: Array) -> Iterator[Item]:
    """Yield the items at `indices`, in that order, buffering those that arrive early."""
    selected = np.zeros(indices.max(initial=-1) + 1, bool)
    selected[indices] = True
    pending: dict[int, Item] = {}
    position = 0
    for index, item in enumerate(items):
        if index < len(selected) and selected[index]:
            pending[index] = item
        while position < len(indices) and indices[position] in pending:
            yield pending.pop(indices[position])
            position += 1


def _find_outliers(times: Array) -> Array:
    """Mask the times that are far from their neighbours' median and fill no gap elsewhere."""
    period = _estimate_period(times)
    padded = np.pad(times, _MAX_OUTLIER_COUNT, "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * _MAX_OUTLIER_COUNT + 1)
    outliers = np.abs(times - np.median(windows, axis=1)) > max(_OUTLIER_DISTANCE_S, 4 * period)
    if outliers.mean() >= 0.5:
        return np.zeros_like(outliers)
    inlier_times = np.concatenate([[-np.inf], np.sort(times[~outliers]), [np.inf]])
    gaps = np.diff(inlier_times)[np.searchsorted(inlier_times, times[outliers]) - 1]
    stored_late = times[outliers] < windows[outliers].max(axis=1)
    outliers[outliers] = ~(stored_late & (1.5 * period < gaps) & (gaps < _MAX_JITTER_S))
    return outliers


def _estimate_period(times: Array) -> float:
    intervals = np.diff(times)
    return float(np.median(intervals[intervals > 0])) if (intervals > 0).any() else 0.0


def _sort_frames(recorded: Array, stamps: Array, checksums: Array) -> Array:
    """Return the read order. Frames stored late are moved; those after a clock step are not."""
    intervals = np.diff(recorded)
    if (intervals > 0).all():
        return np.arange(len(recorded))
    if (intervals < 0).mean() > 0.25:  # shuffled or reversed
        return np.argsort(recorded, kind="stable")
    period = _estimate_period(recorded)
    get_time = recorded.__getitem__
    segments = [[0]]  # one between each two backward steps of the clock, sorted by time
    for index in range(1, len(recorded)):
        segment, time = segments[-1], recorded[index]
        position = bisect.bisect_right(segment, time, key=get_time)
        before, last = segment[max(position - 1, 0)], segment[-1]
        if (recorded[before], checksums[before]) == (time, checksums[index]):
            continue
        if position == len(segment):
            segment.append(index)
        elif stamps[index] <= stamps[last] and (
            recorded[last] - time < _MAX_JITTER_S
            or 1.5 * period < recorded[segment[position]] - recorded[before] < MAX_PAUSE_S
        ):
            segment.insert(position, index)
        else:
            segments.append([index])
    return np.fromiter(itertools.chain.from_iterable(segments), int)


def _remove_clock_steps(recorded: Array, stamps: Array) -> Array:
    """A forward step of both clocks is indistinguishable from a pause, and is kept."""
    intervals, stamp_intervals = np.diff(recorded), np.diff(stamps)
    continuous = (stamp_intervals > 0) & (stamp_intervals < _MAX_JITTER_S)
    limits = np.where(continuous, _MAX_RECORDER_STALL_S, MAX_PAUSE_S)
    is_step = (intervals < -_MAX_JITTER_S) | (intervals > limits)
    expected = np.where(continuous, stamp_intervals, _estimate_period(recorded))
    corrections = np.cumsum(np.where(is_step, expected - intervals, 0))
    return np.maximum.accumulate(recorded + np.append(0, corrections))
