"""A frame set, in the layout of the `tof/frames` topic."""

import dataclasses
from typing import Any

import numpy as np

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.stamps import get_stamp
from tofgesture_ros.core.types import MAX_SENSORS, Array

SIDE = 8
ZONES = SIDE * SIDE
RATE_HZ = 15.0
_WIDTHS = range(SIDE, SIDE * MAX_SENSORS + 1, SIDE)


@dataclasses.dataclass(frozen=True)
class RingFrame:
    """One reading of every sensor, at `stamp` seconds."""

    stamp: float
    panorama: Array
    """float32 (8, 8 x sensors): metres along each sensor's axis, as seen looking outward, so
    sensor 0 is rightmost. +Inf is no target, NaN is invalid, and 64 NaN a missing sensor."""
    frame_id: str = ""
    geometry: Any = None
    """The `RingGeometry` that the frame's recording gave, if any."""

    def __post_init__(self) -> None:
        shape = np.shape(self.panorama)
        if len(shape) != 2 or shape[0] != SIDE or shape[1] not in _WIDTHS:
            raise UserError(
                f"a panorama is an array of 8 rows by 8 columns a sensor, not {shape}; "
                "make one from raw zones with RingGeometry.panorama"
            )

    @classmethod
    def from_message(cls, image: Any) -> "RingFrame":
        """Decode a `sensor_msgs/Image`, rclpy's or a bag reader's. Raises `UserError`."""
        height, width, step = image.height, image.width, image.step
        if (image.encoding, height, width % SIDE) != ("32FC1", SIDE, 0) or not (
            0 < width <= SIDE * MAX_SENSORS and step >= 4 * width and len(image.data) == SIDE * step
        ):
            raise UserError(
                f"a {width}x{height} {image.encoding} image of {len(image.data)} bytes is not a "
                "ring frame; send 32FC1, 8 rows by 8 columns a sensor"
            )
        order = ">f4" if image.is_bigendian else "<f4"
        panorama: Array = np.ndarray((height, width), order, image.data, strides=(step, 4))
        return cls(get_stamp(image), panorama.astype(np.float32), image.header.frame_id)

    @property
    def sensors(self) -> int:
        """How many sensors the ring has."""
        return int(self.panorama.shape[1]) // SIDE

    @property
    def missing(self) -> Array:
        """For each sensor, whether all of its zones are invalid."""
        return np.asarray(np.isnan(self.panorama).all(0).reshape(-1, SIDE).all(1))[::-1]


def to_panorama(images: Array) -> Array:
    """Lay sensors' upright images (..., sensors, 8, 8) out as a panorama."""
    return images[..., ::-1, :, :].swapaxes(-3, -2).reshape(*images.shape[:-3], SIDE, -1)


def to_images(panorama: Array) -> Array:
    """Invert `to_panorama`."""
    return panorama.reshape(*panorama.shape[:-1], -1, SIDE).swapaxes(-3, -2)[..., ::-1, :, :]
