"""Finds the sensors' order and mounting from hand motion, and the zones that see the robot."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.types import Array
from tofgesture_ros.ring.frame import SIDE, ZONES
from tofgesture_ros.ring.geometry import MOUNTINGS

_MAX_HAND_RANGE_M, _HAND_DEPTH_M, _CLEARANCE_M, _FAR_M = 0.3, 0.08, 0.05, 4.0
_MIN_HAND_ZONES, _MIN_TRAVEL_ZONES, _MAX_GAP_FRAMES = 3, 2.5, 3

Direction = tuple[int, int]
"""One step in a raw image, as (rows, columns)."""
_MIN_OCCUPANCY = 0.1
"""A robot part occupies a zone for at least this fraction of the time; a fixture does not."""


class SensorLayout(NamedTuple):
    """For each ring position, the index of the sensor that belongs there, and its mounting."""

    order: list[int]
    mountings: list[str]


class _Crossing(NamedTuple):
    mid_time: float
    sensor: int
    direction: Direction


def find_layout(circling: Array, upward: Array) -> SensorLayout:
    """Find the layout from raw images (T, sensors, 8, 8) of two motions. Raises `UserError`.

    A hand going counter-clockwise crosses each image to the left, which determines the mounting
    up to a reflection. The upward motion resolves the reflection and identifies sensor 0.
    """
    sensors = circling.shape[1]
    hands = _segment_hand(circling)
    crossings = sorted(
        crossing for sensor in range(sensors) for crossing in _find_crossings(hands, sensor)
    )
    left_steps = [_vote_on_direction(crossings, sensor) for sensor in range(sensors)]
    upward_hands = _segment_hand(upward)
    first = int(upward_hands.sum((0, 2, 3)).argmax())
    up_steps = [crossing.direction for crossing in _find_crossings(upward_hands, first)]
    candidates = [
        name
        for name in MOUNTINGS
        if up_steps and _get_axes(name) == (left_steps[first], up_steps[0])
    ]
    if not candidates:
        raise UserError("no sensor saw the hand rise; start below one, 15 cm away, and end above")
    family = [name for name in MOUNTINGS if name.startswith(candidates[0].rstrip("0123456789"))]
    by_left = {_get_axes(name)[0]: name for name in family}
    visits = [
        crossing.sensor
        for crossing in crossings
        if crossing.direction == left_steps[crossing.sensor]
    ]
    order = _vote_on_order(visits, sensors, first)
    return SensorLayout(order, [by_left[left_steps[sensor]] for sensor in order])


def _segment_hand(images: Array) -> Array:
    """Return True where a zone sees the nearest part of a close foreground object."""
    depths = np.where(np.isfinite(images), images, _FAR_M)
    background = np.quantile(depths, 0.8, axis=0)
    near = np.where(
        depths < np.minimum(background - _CLEARANCE_M, _MAX_HAND_RANGE_M), depths, np.inf
    )
    return near < near.min((2, 3), keepdims=True) + _HAND_DEPTH_M


def _find_crossings(hands: Array, sensor: int) -> list[_Crossing]:
    """Return each clear crossing of the image along its rows or its columns."""
    times = np.flatnonzero(hands[:, sensor].sum((1, 2)) >= _MIN_HAND_ZONES)
    crossings = []
    for run in np.split(times, np.flatnonzero(np.diff(times) > _MAX_GAP_FRAMES) + 1):
        if len(run) < 3:
            continue
        centres = np.array([np.argwhere(hands[time, sensor]).mean(0) for time in run])
        # The farthest point rather than the last, since a raised hand comes down again.
        travel = max(centres - centres[0], key=lambda step: np.hypot(*step))
        minor, major = np.sort(np.abs(travel))
        if major >= max(_MIN_TRAVEL_ZONES, 1.5 * minor):
            rows, columns = np.trunc(travel / major).astype(int).tolist()
            crossings.append(_Crossing(float(run.mean()), sensor, (rows, columns)))
    return crossings


def _vote_on_direction(crossings: list[_Crossing], sensor: int) -> Direction:
    votes = collections.Counter(
        crossing.direction for crossing in crossings if crossing.sensor == sensor
    )
    for direction, count in votes.most_common(1):
        if count >= 2 and count > votes.total() / 2:
            return direction
    raise UserError(
        f"sensor {sensor} did not see the hand pass the same way twice; "
        "go round more slowly, level with the sensors and 15 cm from them"
    )


def _vote_on_order(visits: list[int], sensors: int, first: int) -> list[int]:
    """Return the sensor order, starting at `first`, of most complete laps."""
    laps: collections.Counter[tuple[int, ...]] = collections.Counter()
    for start in range(len(visits)):
        if len(set(lap := visits[start : start + sensors])) == sensors:
            laps[(*lap[lap.index(first) :], *lap[: lap.index(first)])] += 1
    for order, count in laps.most_common(1):
        if count > 0.75 * laps.total():
            return list(order)
    raise UserError("the sensors saw the hand in no steady order; use one hand, and go one way")


def _get_axes(mounting: str) -> tuple[Direction, Direction]:
    """Return the left and up directions in the raw image for `mounting`."""
    corner, right, below = (np.divmod(MOUNTINGS[mounting][zone], SIDE) for zone in (0, 1, SIDE))
    left, up = (tuple(np.subtract(corner, other).tolist()) for other in (right, below))
    return left, up


def find_occluded_zones(images: Array, within_m: float) -> Array:
    """Return a mask (sensors, 8, 8) of the zones in `images` that are often under `within_m`."""
    mask = (images < within_m).mean(0) >= _MIN_OCCUPANCY
    if mask.mean() > 0.5:
        raise UserError(
            f"over half of the zones see something within {within_m:g} m; "
            "clear the ring's surroundings and take any film off the sensors, or lower --within"
        )
    return mask


def format_zone_names(mask: Array) -> tuple[str, ...]:
    """Return the `masked_zones` parameter for a mask (sensors, 8, 8)."""
    return tuple(f"s{sensor}z{zone}" for sensor, zone in np.argwhere(mask.reshape(-1, ZONES)))


def format_coverage(mask: Array) -> Iterator[str]:
    """Yield lines that draw `mask` as seen from the ring, and give the coverage lost."""
    yield "  ".join(f"s{sensor}".ljust(8) for sensor in reversed(range(len(mask))))
    for row in mask[::-1].swapaxes(0, 1):
        yield "  ".join("".join(".#"[zone] for zone in zones.tolist()) for zones in row)
    for sensor, zones in enumerate(mask):
        if zones.any():
            warning = "; gestures there will be missed" if zones.mean() > 0.5 else ""
            yield f"sensor {sensor} loses {zones.sum()} of {ZONES} zones{warning}"
    yield f"Coverage lost: {mask.sum()} of {mask.size} zones ({mask.mean():.1%})"
