"""Opens a recording of any format, and streams its frames with optional progress output."""

import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from tofgesture_ros.camera.frame import CameraFrame
from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.types import CAMERA, RING
from tofgesture_ros.recordings.bags.reader import TopicChoice, is_bag
from tofgesture_ros.recordings.bags.recording import BagRecording
from tofgesture_ros.recordings.recording import (
    Recording,
    Sample,
    TimeFilter,
    TimeSpan,
    translate_read_errors,
)
from tofgesture_ros.recordings.ring_csv import read_ring_csv
from tofgesture_ros.recordings.timeline import MAX_PAUSE_S
from tofgesture_ros.ring.frame import RingFrame
from tofgesture_ros.ring.geometry import RingGeometry

TERMINAL_PERIOD_S, LOG_PERIOD_S = 1.0, 30.0


class FileRecording(Recording):
    """A ring CSV, a video or an image directory, timed by the stamps of its frames.

    A backward step, or a step of over a day, is replaced by the previous frame interval.
    """

    def __init__(self, path: Path, fps: float | None, geometry: RingGeometry | None) -> None:
        self.path = path
        is_csv = path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt")
        self.sources = {RING if is_csv else CAMERA: path.name}
        self._fps, self._geometry = fps, geometry
        self._span: TimeSpan | None = None
        self._damage: set[str] = set()

    @property
    def damage(self) -> list[str]:
        """The data losses, which are detected while the frames are read."""
        return sorted(self._damage)

    def read_samples(self, time_filter: TimeFilter = None) -> Iterator[Sample]:
        """Raises `UserError` at the first line of a CSV that cannot be read."""
        time = first = previous = origin = interval = 0.0
        for index, frame in enumerate(self._read_frames()):
            if not index:
                first = origin = frame.stamp if RING in self.sources else 0.0
            elif not 0 <= frame.stamp - previous <= MAX_PAUSE_S:
                origin = frame.stamp - time - interval
            else:
                interval = frame.stamp - previous
            time, previous = frame.stamp - origin, frame.stamp
            if not time_filter or time_filter(time):
                yield Sample(time, frame)
        self._span = TimeSpan(time, first, first)

    def get_span(self) -> TimeSpan:
        """Return the span from the first frame to the last."""
        while self._span is None:
            next(self.read_samples(lambda _: False), None)
        return self._span

    def _read_frames(self) -> Iterator[RingFrame | CameraFrame]:
        if RING in self.sources:
            return read_ring_csv(self.path, self._fps, self._geometry)
        from tofgesture_ros.recordings.video import read_video  # loads OpenCV

        return read_video(self.path, self._fps, self._damage.add)


def open_recording(
    path: str | Path,
    fps: float | None = None,
    geometry: RingGeometry | None = None,
    topics: TopicChoice | None = None,
) -> Recording:
    """Open a bag, a ring CSV, a video or an image directory. Raises `UserError`."""
    path = Path(path)
    with translate_read_errors(path):
        if not path.exists():
            raise UserError(f"{path} does not exist; check the path")
        if is_bag(path):
            return BagRecording(path, topics)
        if path.is_dir() and any(child.is_dir() and is_bag(child) for child in path.iterdir()):
            raise UserError(f"{path} is a directory of bags; list them, as in {path / '*'}")
    if path.suffix.lower() == ".bag":
        raise UserError(f"{path} is a ROS 1 bag; convert it with rosbags-convert")
    return FileRecording(path, fps, geometry)


def read_frames(
    path: str | Path,
    fps: float | None = None,
    geometry: RingGeometry | None = None,
    topics: TopicChoice | None = None,
) -> Iterator[RingFrame | CameraFrame]:
    """Yield the frames. Raises `UserError`; for damage, after the last readable frame."""
    with open_recording(path, fps, geometry, topics) as recording:
        stored_geometry = None
        for _, item in recording.read_samples():
            if isinstance(item, RingGeometry):
                stored_geometry = item
            elif isinstance(item, RingFrame):
                yield dataclasses.replace(item, geometry=stored_geometry)
            else:
                yield item
        if recording.damage:
            raise UserError(recording.warning)


def read_with_progress(recording: Recording) -> Iterator[Sample]:
    """Yield the samples, with a progress bar on standard error after one update period."""
    period = TERMINAL_PERIOD_S if sys.stderr.isatty() else LOG_PERIOD_S
    with tqdm(
        desc=recording.path.name,
        total=int(recording.get_span().duration) if recording.is_indexed else None,
        unit=" recorded s",
        delay=period,
        mininterval=period,
        maxinterval=2 * period,
        leave=False,
    ) as bar:
        for sample in recording.read_samples():
            if (seconds := int(sample.time) - bar.n) > 0:
                bar.update(seconds)
            yield sample


def print_over_progress(line: str) -> None:
    """Erase any progress bar and print `line`. `tqdm.write` would ignore the bar's delay."""
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    print(line, flush=True)
