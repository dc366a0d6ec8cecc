"""Assembles single sensors' readings into frame sets."""

import collections
import math
from typing import NamedTuple

import numpy as np

from tofgesture_ros.bridge.clock import TICK_S
from tofgesture_ros.bridge.sensor import INVALID, Reading, StatusMask
from tofgesture_ros.ring.frame import RATE_HZ, ZONES, RingFrame
from tofgesture_ros.ring.geometry import RingGeometry

_SENSOR_TIMEOUT_S = 0.5
_SPAN_FRACTION = 0.95
"""The fraction of a period that a set may cover. Ten phases always leave a gap of a tenth."""


class _QueuedReading(NamedTuple):
    stamp: float
    arrival: float
    reading: Reading


class SetAssembler:
    """Uses each reading once, so a late or dead sensor is missing from a set, never repeated.

    Sets are grouped by stamp rather than by arrival, so that bursts on several ports do not split
    them. One closes when every live sensor has reported, or after `wait_s`.
    """

    def __init__(self, geometry: RingGeometry, mask: StatusMask, wait_s: float) -> None:
        self._geometry, self._mask, self._wait_s = geometry, mask, wait_s
        self._queues = [collections.deque[_QueuedReading]() for _ in range(geometry.sensors)]
        self._arrivals = [-math.inf] * geometry.sensors
        self._stamps = [-math.inf] * geometry.sensors
        self._periods = [1 / RATE_HZ] * geometry.sensors
        self._span = _SPAN_FRACTION / RATE_HZ
        self._last_arrival = self._last_set_stamp = -math.inf

    @property
    def deadline(self) -> float:
        """The time at which `pop_frames` closes the oldest set, complete or not."""
        first_arrival = min((queue[0].arrival for queue in self._queues if queue), default=math.inf)
        return first_arrival + max(self._wait_s, self._span)

    def add_reading(self, position: int, reading: Reading, stamp: float, arrival: float) -> bool:
        """Queue `reading`. Return False if its set was closed more than one span ago."""
        if stamp < self._last_set_stamp - self._span:
            self._arrivals[position] = arrival  # so that the next set waits for it
            return False
        if arrival - self._last_arrival > _SENSOR_TIMEOUT_S:  # after a silence, expect every sensor
            self._arrivals = [arrival] * len(self._arrivals)
        if (interval := stamp - self._stamps[position]) < _SENSOR_TIMEOUT_S:
            self._periods[position] += 0.1 * (interval - self._periods[position])
        self._arrivals[position] = self._last_arrival = arrival
        self._stamps[position] = stamp
        self._queues[position].append(_QueuedReading(stamp, arrival, reading))
        return True

    def pop_frames(self, now: float) -> list[RingFrame]:
        """Remove and return the sets that are complete or past their deadline."""
        frames = []
        while any(self._queues) and (self._is_complete(now) or now >= self.deadline):
            frames.append(self._close_set())
        return frames

    def _is_complete(self, now: float) -> bool:
        return all(
            queue or now - arrival > _SENSOR_TIMEOUT_S
            for queue, arrival in zip(self._queues, self._arrivals, strict=True)
        )

    def _close_set(self) -> RingFrame:
        pending = [(position, queue) for position, queue in enumerate(self._queues) if queue]
        period = min(self._periods[position] for position, _ in pending)
        self._span = _SPAN_FRACTION * max(period, 1 / RATE_HZ)
        oldest = min(queue[0].stamp for _, queue in pending)
        next_stamps = (queue[1].stamp for _, queue in pending if len(queue) > 1)
        end = min([oldest + self._span, *next_stamps])
        shape = (self._geometry.sensors, ZONES)
        distances, statuses = np.zeros(shape, np.int16), np.full(shape, INVALID, np.uint8)
        newest = self._last_set_stamp + TICK_S
        for position, queue in pending:
            if queue[0].stamp < end or queue[0].stamp == oldest:
                stamp, _, reading = queue.popleft()
                distances[position], statuses[position] = reading.distances_mm, reading.statuses
                newest = max(newest, stamp)
        self._last_set_stamp = newest
        return RingFrame(
            newest, self._geometry.panorama(self._mask.compute_depths(distances, statuses))
        )
