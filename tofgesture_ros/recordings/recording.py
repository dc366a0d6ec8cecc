"""The interface of a recording in any format, and the helpers that its readers share."""

import abc
import contextlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from tofgesture_ros.camera.frame import CameraFrame
from tofgesture_ros.core.errors import UserError
from tofgesture_ros.recordings.labels import Label, TakeMetadata
from tofgesture_ros.ring.frame import RingFrame
from tofgesture_ros.ring.geometry import RingGeometry

type TimeFilter = Callable[[float], bool] | None
"""Selects samples by their time in seconds; None selects all."""


class Sample(NamedTuple):
    """A frame, or a new ring geometry, `time` seconds after the recording's start."""

    time: float
    item: RingFrame | CameraFrame | RingGeometry


class TimeSpan(NamedTuple):
    """A recording's duration, and the values of its two clocks at its start, in seconds."""

    duration: float
    stamp_origin: float
    """On the clock of the header stamps: the ring's, if the recording has a ring."""
    recorder_origin: float


class Recording(contextlib.AbstractContextManager["Recording"]):
    """A context manager whose samples can be streamed any number of times."""

    path: Path
    sources: dict[str, str]
    """The topic or file name of each sensor type (`ring`, `camera`) that is present."""
    mirrored: bool | None = None
    """Whether the camera images are horizontally flipped; None if that is not stored."""

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release any resources that are held between reads."""

    @abc.abstractmethod
    def read_samples(self, time_filter: TimeFilter = None) -> Iterator[Sample]:
        """Yield the samples that `time_filter` selects, in time order. Raises `UserError`."""

    @abc.abstractmethod
    def get_span(self) -> TimeSpan:
        """Return the time span. A format without an index is read once to compute it."""

    @property
    def is_indexed(self) -> bool:
        """Whether `get_span` is available without decoding the frames."""
        return False

    @property
    def damage(self) -> list[str]:
        """A description of each data loss detected so far; reading may detect more."""
        return []

    @property
    def warning(self) -> str:
        """`damage` as a one-line message, or an empty string."""
        return describe_damage(self.path, self.damage) if self.damage else ""

    def read_stored_labels(self) -> tuple[str, list[Label]] | None:
        """Return the labels topic and its labels, on the clock of the stamps, if there is one."""
        return None

    def read_take_metadata(self) -> TakeMetadata:
        """Return the performer and prompt, which are empty unless stored. Raises `UserError`."""
        return TakeMetadata("")


def describe_damage(path: Path, damage: list[str]) -> str:
    """Format a one-line message with the first three entries of `damage` and the remedy."""
    remainder = f" and {len(damage) - 3} more" if len(damage) > 3 else ""
    return (
        f"{path} is incomplete ({'; '.join(damage[:3])}{remainder}), so only its readable part "
        "was used; copy it again, or repair a bag with mcap recover or ros2 bag reindex"
    )


def pad_numbers(file: Path) -> str:
    """Return a natural sort key, which orders `2.png` before `10.png`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(24), file.name)


@contextlib.contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prepend `location`, such as a path or a line number, to a `UserError` that lacks it."""
    try:
        yield
    except UserError as error:
        if str(error).startswith((f"{location}:", f"{location},", f"{location} ")):
            raise
        raise UserError(f"{location}: {error}") from None


@contextlib.contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` to a `UserError` that names its file, or else `path`."""
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot read {error.filename or path}: {error.strerror}") from error
