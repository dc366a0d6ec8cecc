"""Converts and repairs the header stamps of rclpy's and rosbags' messages."""

import math
from typing import Any

_MIN_INTERVAL_S = 1e-3
"""Also catches drivers that write microseconds into the nanosecond field."""
_MAX_INTERVAL_S = 0.5


def get_stamp(message: Any) -> float:
    """Return the message's header stamp in seconds."""
    stamp = message.header.stamp
    return float(stamp.sec + stamp.nanosec / 1e9)


def split_stamp(stamp: float) -> tuple[int, int]:
    """Split `stamp` into whole seconds and nanoseconds."""
    whole = int(stamp // 1)
    carry, nanoseconds = divmod(round((stamp - whole) * 1e9), 10**9)
    return whole + carry, nanoseconds


class StampRepair:
    """Replaces one stream's zero, constant or coarse header stamps with arrival times.

    Usable stamps pass unchanged, across gaps and clock jumps too. If the stream has had usable
    stamps, the replacements continue on their clock.
    """

    def __init__(self) -> None:
        self.replaced = False
        """Whether the latest result came from the arrival time."""
        self._offset = 0.0
        self._stamp = self._result = -math.inf
        self._payload: object = None
        self._stalled = False

    def repair_stamp(self, stamp: float, arrival: float, payload: object = None) -> float:
        """Return a usable stamp for the next message; `stamp` and `arrival` are in seconds.

        A message with the previous `stamp` and `payload` (its `data`, compared with `==`) is a
        duplicate and gets the previous result, so that a frozen sensor does not appear live.
        """
        if stamp == self._stamp and payload is not None and payload == self._payload:
            return self._result
        interval = stamp - self._stamp
        stalled = abs(interval) < _MIN_INTERVAL_S
        # The tick of a coarse clock, which follows a stall, is as unusable as the stall.
        self.replaced = not stamp or stalled or (self._stalled and bool(self._stamp))
        if not self.replaced and 0 < interval < _MAX_INTERVAL_S:
            self._offset = stamp - arrival
        self._stamp, self._payload, self._stalled = stamp, payload, stalled
        self._result = arrival + self._offset if self.replaced else stamp
        return self._result
