"""Finds a recording's labels and converts their times to the recording's timeline."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.recordings.bags.storage import STORAGE_SUFFIXES
from tofgesture_ros.recordings.label_csv import read_label_csv
from tofgesture_ros.recordings.labels import Label, match_label
from tofgesture_ros.recordings.recording import Recording, prefix_errors

RELATIVE, ABSOLUTE = "relative", "absolute"
_CLOCK_TOLERANCE_S, _END_TOLERANCE_S = 0.25, 1.0
_MAX_DURATION_S = 30 * 86400


@dataclasses.dataclass(frozen=True)
class GroundTruth:
    """Labels with the times stored in `origin`, a file or a topic."""

    origin: str
    labels: list[Label]
    times: str = ""
    """`relative`, `absolute`, or empty to select the one that fits the recording."""

    def to_relative_times(self, recording: Recording) -> list[Label]:
        """Return the labels in seconds from the start of `recording`. Raises `UserError`."""
        if not self.labels:
            return []
        span = recording.get_span()
        # The original duration of a damaged recording is unknown.
        duration = _MAX_DURATION_S if recording.damage else span.duration
        # If both absolute clocks fit, the last entry takes precedence.
        clocks = [(RELATIVE, 0.0), (ABSOLUTE, span.recorder_origin), (ABSOLUTE, span.stamp_origin)]
        outliers = {
            (times, origin): self._find_outliers(origin, duration)
            for times, origin in clocks
            if self.times in ("", times)
        }
        origins = {times: origin for (times, origin), labels in outliers.items() if not labels}
        if not origins:
            outlier = min(outliers.values(), key=len)[0]
            raise UserError(
                f"{self.origin}: {outlier.name} at {outlier.start:.2f} s is outside "
                f"{recording.path}, which lasts {span.duration:.2f} s from stamp "
                f"{span.stamp_origin:.2f}; give seconds or mm:ss from its start, or stamps"
            )
        if max(origins.values()) - min(origins.values()) > _CLOCK_TOLERANCE_S:
            raise UserError(
                f"{self.origin}: the times could be relative to the start of {recording.path} or "
                f"be stamps, which begin at {origins[ABSOLUTE]:.2f}; specify "
                f"--label-times {RELATIVE} or {ABSOLUTE}"
            )
        return [label.shift_times(-next(iter(origins.values()))) for label in self.labels]

    def _find_outliers(self, origin: float, duration: float) -> list[Label]:
        end, max_length = origin + duration + _END_TOLERANCE_S, 2 * duration + 2
        return [
            label
            for label in self.labels
            if label.end < origin or label.start > end or label.end - label.start > max_length
        ]


def find_ground_truth(
    recording: Recording,
    known: Collection[str] | None = None,
    file: Path | None = None,
    times: str = "",
) -> GroundTruth | None:
    """Read the labels from `file`, else from the recording's label file, else from its topic.

    Raises `UserError`, also for a label other than `none` that a given `known` lacks.
    """
    if file := file or _find_label_file(recording.path):
        return GroundTruth(str(file), read_label_csv(file, known), times)
    if not (stored := recording.read_stored_labels()):
        return None
    topic, labels = stored
    with prefix_errors(f"{recording.path}, {topic}"):
        labels = [Label(label.start, label.end, match_label(label.name, known)) for label in labels]
    return GroundTruth(topic, labels, ABSOLUTE)


def get_label_path(recording: Path) -> Path:
    """Return the default path of the label file: `shift.labels.csv` for `shift.mcap`."""
    path = recording if recording.name not in ("", "..") else recording.resolve()
    suffixes = (suffix for suffix in STORAGE_SUFFIXES if path.name.lower().endswith(suffix))
    suffix = "" if path.is_dir() else next(suffixes, path.suffix)
    return path.parent / f"{path.name[: len(path.name) - len(suffix)]}.labels.csv"


def exclude_label_files[PathType: (str, Path)](paths: Sequence[PathType]) -> list[PathType]:
    """Remove the recordings' label files, which a pattern such as `shifts/*` also matches."""
    label_paths = {get_label_path(Path(path)) for path in paths}
    return [path for path in paths if Path(path) not in label_paths]


def _find_label_file(recording: Path) -> Path | None:
    default = get_label_path(recording)
    candidates = [default, default.with_name(f"{recording.name}.labels.csv")]
    if recording.is_dir():
        candidates.append(recording / "labels.csv")
    existing = [path for path in dict.fromkeys(candidates) if path.is_file()]
    if len(existing) > 1:
        raise UserError(f"{existing[0]} and {existing[1]} both label {recording}; remove one")
    fallback = default.with_name(f"{default.name.removesuffix('.labels.csv')}.csv")
    if not existing and recording.suffix.lower() != ".csv" and fallback.is_file():
        return fallback
    return existing[0] if existing else None
