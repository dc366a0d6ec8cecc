"""Fine-tuning data, in the same form for both sensors: labelled segments and their features."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tofgesture_ros.core.types import Array
from tofgesture_ros.events.event import NONE
from tofgesture_ros.simulation.motion.actor import Annotation

IGNORED = -1
"""The allowed class of a frame that the loss ignores."""
_RESPONSE_DELAY_S = 1.0


@dataclasses.dataclass(frozen=True)
class LabeledSegment:
    """One or more views of the same time interval."""

    frames: Array
    """(views, T, rows, columns): a ring's sectors, or a camera's crop."""
    interval: float
    allowed_class: Array
    """(views, T): the class that may be scored besides `none`, or `IGNORED`."""
    target_mask: Array
    """(views, T): in each run of True, the allowed class should fire."""
    activity_frames: Sequence[tuple[str, slice]] = ()
    """The name and frames of each simulated gesture or activity."""
    hand: Array | None = None
    """A ring gesture's bearing relative to the view, its elevation and its log range."""


def find_activity_frames(
    annotations: Iterable[Annotation], times: Array
) -> list[tuple[str, slice]]:
    """Return `LabeledSegment.activity_frames`, each extended by the network's response delay."""
    return [
        (
            annotation.kind if annotation.label == NONE else annotation.label,
            slice(
                *np.searchsorted(
                    times, [annotation.start, annotation.end + _RESPONSE_DELAY_S]
                ).tolist()
            ),
        )
        for annotation in annotations
        if annotation.start < times[-1]
    ]


def remap_classes(old_labels: Sequence[str], labels: Sequence[str]) -> Array:
    """Return the index in `labels` of each of `old_labels`, or 0 (`none`) if it is absent."""
    return np.array([labels.index(label) if label in labels else 0 for label in old_labels])


class SegmentFeatures(NamedTuple):
    """A segment without its frames, and a network's features and scores (views, T, ...) for it."""

    segment: LabeledSegment
    features: Array
    scores: Array


class FeatureDataset:
    """All views of all segments, concatenated. Each array has a row for each frame."""

    def __init__(
        self, recorded: Iterable[SegmentFeatures], simulated: Iterable[SegmentFeatures]
    ) -> None:
        items = list(recorded)
        recorded_row_count = sum(item.segment.allowed_class.size for item in items)
        items += simulated
        segments = [item.segment for item in items]
        self.features = np.concatenate([view for item in items for view in item.features])
        self.scores = np.concatenate([view for item in items for view in item.scores])
        self.allowed_class = np.concatenate([s.allowed_class.ravel() for s in segments]).astype(int)
        self.target_mask = np.concatenate([s.target_mask.ravel() for s in segments])
        self.is_simulated = np.arange(len(self.allowed_class)) >= recorded_row_count
        self.view_offsets = np.cumsum([0, *(len(view) for item in items for view in item.scores)])
        """The first row of each view, and the total row count."""
        self.activity_rows: dict[str, list[Array]] = collections.defaultdict(list)
        """The rows of each occurrence of each simulated activity."""
        start = 0
        for segment in segments:
            rows = start + np.arange(segment.target_mask.size).reshape(segment.target_mask.shape)
            for name, frames in segment.activity_frames:
                self.activity_rows[name].append(rows[:, frames].ravel())
            start += rows.size

    def ignore_activities(self, names: Collection[str]) -> None:
        """Set the allowed class to `IGNORED` for the non-gesture frames of those activities."""
        for rows in (rows for name in names for rows in self.activity_rows.get(name, ())):
            self.allowed_class[rows[~self.target_mask[rows]]] = IGNORED

    def find_recorded_gesture_ends(self, class_index: int) -> list[int]:
        """Return the last row of each run in the takes in which that class should fire."""
        runs = ndimage.label(self.target_mask & (self.allowed_class == class_index))[0]
        return [
            run.stop - 1
            for (run,) in ndimage.find_objects(runs)
            if not self.is_simulated[run.start]
        ]

    def get_window_rows(self, ends: Array, length: int) -> tuple[Array, Array]:
        """Return rows (count, length) that end shortly after `ends`, and a mask of non-padding."""
        next_view = np.searchsorted(self.view_offsets, ends, "right")
        first, last = self.view_offsets[next_view - 1], self.view_offsets[next_view] - 1
        starts = np.maximum(np.minimum(ends + length // 8, last) - length + 1, first)
        rows = starts[:, None] + np.arange(length)
        return np.minimum(rows, last[:, None]), rows <= last[:, None]
