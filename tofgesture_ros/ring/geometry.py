"""Where the sensors are, how they are mounted, and which zones to ignore."""

import dataclasses
import functools
import json

import numpy as np

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.node_settings import GeometrySettings
from tofgesture_ros.core.types import Array
from tofgesture_ros.ring.frame import SIDE, ZONES, to_panorama

INFO_VERSION = 1
SPACING_DEG = 36.0
HALF_VIEW = np.radians(22.5)
ZONE_WIDTH = 2 * np.tan(HALF_VIEW) / SIDE
"""The width of a zone one metre away, in metres."""

_GRID = np.arange(ZONES).reshape(SIDE, SIDE)
MOUNTINGS = {
    f"{prefix}{90 * turns}": np.rot90(grid, -turns).ravel()
    for prefix, grid in (("rotate", _GRID), ("mirror", _GRID[:, ::-1]))
    for turns in range(4)
}
"""For each mounting, the raw zone that belongs at each index of the upright image."""

_OFFSETS = ZONE_WIDTH * ((SIDE - 1) / 2 - np.arange(SIDE))
ZONE_RAYS = np.stack([np.ones((SIDE, SIDE)), *np.meshgrid(_OFFSETS, _OFFSETS)], -1).reshape(-1, 3)
"""The point at depth one in each upright zone, in a sensor's frame (x forward, z up)."""


@dataclasses.dataclass(frozen=True)
class RingGeometry(GeometrySettings):
    """The ring as `tof/info` describes it. Sensor 0 looks along +x and z is up."""

    @functools.cached_property
    def bearings(self) -> Array:
        """Each sensor's bearing in radians, from -pi to pi."""
        return wrap_angles(np.radians(self.bearings_deg or SPACING_DEG * np.arange(self.sensors)))

    @functools.cached_property
    def mask(self) -> Array:
        """True, in a panorama's layout, for the zones to ignore."""
        mask = np.zeros((self.sensors, ZONES), bool)
        for index in self.parse_masked_zones():
            mask[index] = True
        return to_panorama(mask.reshape(-1, SIDE, SIDE))

    @functools.cached_property
    def turns(self) -> Array:
        """Rotations (sensors, 3, 3) from each sensor's frame to the ring's."""
        return np.array(
            [
                [[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]
                for cos, sin in zip(np.cos(self.bearings), np.sin(self.bearings), strict=True)
            ]
        )

    @functools.cached_property
    def origins(self) -> Array:
        """Each sensor's position (sensors, 3) in the ring's frame."""
        return self.radius_m * self.turns[:, :, 0]

    @functools.cached_property
    def _rays(self) -> tuple[Array, Array]:
        rays = self.turns @ ZONE_RAYS.T
        origins = np.broadcast_to(self.origins[:, :, None], rays.shape)
        origin, ray = (
            to_panorama(item.swapaxes(0, 1).reshape(3, -1, SIDE, SIDE)).reshape(3, -1).T
            for item in (origins, rays)
        )
        return origin.astype(np.float32), ray.astype(np.float32)

    @functools.cached_property
    def _raw_zone_indices(self) -> Array:
        mountings = self.mountings * (self.sensors // len(self.mountings))
        indices = [sensor * ZONES + MOUNTINGS[name] for sensor, name in enumerate(mountings)]
        return to_panorama(np.reshape(indices, (-1, SIDE, SIDE)))

    def panorama(self, raw: Array) -> Array:
        """Mount and mask depths (sensors, 64) that are in each sensor's raw zone order."""
        if (raw := np.asarray(raw)).size != self.sensors * ZONES:
            raise UserError(f"{raw.size} depths do not fit {self.sensors} sensors of 64 zones each")
        panorama = raw.take(self._raw_zone_indices).astype(np.float32, copy=False)
        panorama[self.mask] = np.nan
        return panorama

    def to_raw_zones(self, panorama: Array) -> Array:
        """Return the depths (sensors, 64) that sensors so mounted would send."""
        raw = np.empty(panorama.size, np.float32)
        raw[self._raw_zone_indices] = panorama
        return raw.reshape(-1, ZONES)

    def points(self, panorama: Array) -> Array:
        """Return the zones that have a target, as float32 points (n, 3) in the ring's frame."""
        return self.get_zone_points(panorama, np.flatnonzero(np.isfinite(panorama)))

    def get_zone_points(self, panorama: Array, zones: Array) -> Array:
        """Return the points (n, 3) of the zones at these flat indices, in the ring's frame."""
        origins, rays = self._rays
        return origins.take(zones, 0) + rays.take(zones, 0) * panorama.take(zones)[:, None]

    def find_neighbour(self, sensor: int, step: int) -> int | None:
        """Return the sensor whose view adjoins this one's, to the left (`step` 1) or right (-1)."""
        angle_errors = np.abs(
            wrap_angles(self.bearings - self.bearings[sensor] - step * np.radians(38))
        )
        return int(angle_errors.argmin()) if angle_errors.min() <= np.radians(10) else None

    def resize(self, sensors: int) -> "RingGeometry":
        """Return this ring if it has `sensors` sensors, or else a standard one that does."""
        return self if sensors == self.sensors else RingGeometry(sensors, self.radius_m)

    def to_json(self) -> str:
        """Return the content of `tof/info`."""
        return json.dumps({"version": INFO_VERSION, **dataclasses.asdict(self)})

    @classmethod
    def from_json(cls, text: str) -> "RingGeometry":
        """Parse `tof/info`, ignoring fields added by later releases. Raises `UserError`."""
        try:
            fields = json.loads(text)
            if fields["version"] > INFO_VERSION:
                raise UserError(f"tof/info has version {fields['version']}; upgrade tofgesture")
            return cls(**{field.name: fields[field.name] for field in dataclasses.fields(cls)})
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"tof/info is malformed ({error}); publish it by the driver") from error


def wrap_angles(angles: Array) -> Array:
    """Return the angles wrapped into the range from -pi to pi."""
    return (angles + np.pi) % (2 * np.pi) - np.pi
