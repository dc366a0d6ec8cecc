"""Pairs each event with the labelled gesture that caused it, if there is one."""

import bisect
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tofgesture_ros.events.event import NONE, Event
from tofgesture_ros.recordings.labels import Label

CORRECT, MISSED, WRONG, FALSE = "correct", "missed", "wrong", "false"


class Detection(NamedTuple):
    """An event, `time` seconds from its recording's start."""

    time: float
    event: Event

    @property
    def interval(self) -> Label:
        """From the event's `start` to its `stamp`, in seconds from the recording's start."""
        return Label(self.time - (self.event.stamp - self.event.start), self.time, self.event.label)


type BearingGate = Callable[[Label, Detection], bool]
"""Whether a detection's bearing is close enough to the hand that made the labelled gesture."""


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """How long before a label's start, and after its end, an event may match it."""

    early_s: float = 0.5
    late_s: float = 1.0


class Outcome(NamedTuple):
    """A labelled gesture, a detection, or a matched pair of them."""

    truth: Label | None
    detection: Detection | None

    @property
    def expected(self) -> str:
        """The gesture's label, or `none`."""
        return self.truth.name if self.truth else NONE

    @property
    def detected(self) -> str:
        """The event's label, or `none`."""
        return self.detection.event.label if self.detection else NONE

    @property
    def kind(self) -> str:
        """`correct`, `missed`, `wrong` for another label, or `false` for no gesture."""
        if not self.truth or not self.detection:
            return MISSED if self.truth else FALSE
        return CORRECT if self.expected == self.detected else WRONG

    @property
    def false_event(self) -> Event | None:
        """The event of a `false` or a `wrong` outcome; either one moves a robot unintentionally."""
        return self.detection.event if self.detection and self.kind != CORRECT else None

    @property
    def interval(self) -> tuple[float, float]:
        """The start and the end of the time that the gesture and the event cover."""
        parts = [part for part in (self.truth, self.detection and self.detection.interval) if part]
        return min(part.start for part in parts), max(part.end for part in parts)


def match_events(
    labels: Sequence[Label],
    detections: Sequence[Detection],
    tolerance: Tolerance,
    bearing_gate: BearingGate | None = None,
) -> list[Outcome]:
    """Return an outcome for each of `labels`, in order, and then one for each false event.

    Detections are first matched by name and the remainder by time alone, so a repeat is a false
    event. Giving each detection the open window that closes first maximises the matches.
    """
    matched: dict[int, int] = {}
    unmatched = sorted(range(len(detections)), key=lambda index: detections[index].time)
    for name in [*{label.name for label in labels}, None]:
        pending = [
            (label.start - tolerance.early_s, label.end + tolerance.late_s, index)
            for index, label in enumerate(labels)
            if index not in matched and name in (None, label.name)
        ]
        pending.sort(reverse=True)
        open_windows: list[tuple[float, int]] = []
        for index in unmatched:
            time, event = detection = detections[index]
            if name not in (None, event.label):
                continue
            while pending and pending[-1][0] <= time:
                bisect.insort(open_windows, pending.pop()[1:])
            del open_windows[: bisect.bisect_left(open_windows, (time, -math.inf))]
            for position, (_, label_index) in enumerate(open_windows):
                if not bearing_gate or bearing_gate(labels[label_index], detection):
                    matched[label_index] = index
                    del open_windows[position]
                    break
        used = set(matched.values())
        unmatched = [index for index in unmatched if index not in used]
    return [
        Outcome(label, detections[matched[index]] if index in matched else None)
        for index, label in enumerate(labels)
    ] + [Outcome(None, detections[index]) for index in sorted(unmatched)]
