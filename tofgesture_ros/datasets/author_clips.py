"""The clips that the ring paper's first author published: `stop_3.npz`, with one `array`."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.types import MAX_SENSORS, RING, Array
from tofgesture_ros.recordings.recording import Recording, Sample, TimeFilter, TimeSpan
from tofgesture_ros.ring.frame import RATE_HZ, ZONES, RingFrame
from tofgesture_ros.ring.geometry import RingGeometry
from tofgesture_ros.ring.scorer import FARTHEST_M

CLIP_SUFFIX = ".npz"
MAX_BYTES = 256 * 2**20


class AuthorClip(Recording):
    """Shape (T, sensors, 64), range 0 to 1. No unit or rate is stored; 4 m, 15 Hz is assumed."""

    def __init__(self, path: Path, fps: float | None, geometry: RingGeometry) -> None:
        """Raises `UserError`."""
        self.path, self.sources = path, {RING: path.name}
        self._rate_hz = fps or RATE_HZ
        self._depths = _load_array(path) * FARTHEST_M
        self._geometry = geometry.resize(self._depths.shape[1])

    def read_samples(self, time_filter: TimeFilter = None) -> Iterator[Sample]:
        """A stored zero is an invalid zone."""
        for index, raw in enumerate(self._depths):
            time = index / self._rate_hz
            if not time_filter or time_filter(time):
                panorama = self._geometry.panorama(np.where(raw > 0, raw, np.nan))
                yield Sample(time, RingFrame(time, panorama))

    def get_span(self) -> TimeSpan:
        """Return the span from the first frame to the last."""
        return TimeSpan((len(self._depths) - 1) / self._rate_hz, 0, 0)


def _load_array(path: Path) -> Array:
    schema = f"an `array` of shape (frames, sensors, {ZONES}) with distances from 0 to 1"
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.getinfo("array.npy").file_size > MAX_BYTES:
                raise UserError(f"{path} exceeds the {MAX_BYTES >> 20} MB limit; split it")
            with archive.open("array.npy") as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
    except (
        *(OSError, KeyError, ValueError, EOFError, MemoryError, RuntimeError, SyntaxError),
        *(zipfile.BadZipFile, zlib.error),
    ):
        raise UserError(f"{path} is damaged or is not a ring clip; expected {schema}") from None
    sensors, remainder = divmod(math.prod(array.shape[1:]), ZONES)
    if array.dtype.kind != "f" or remainder or sensors > MAX_SENSORS or not array.size:
        raise UserError(f"{path} contains {array.dtype} of shape {array.shape}; expected {schema}")
    if (array > 1).any():
        raise UserError(f"{path} has distances above 1; divide millimetres by 4000")
    return array.reshape(len(array), sensors, ZONES).astype(np.float32)
