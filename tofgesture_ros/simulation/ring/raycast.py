"""Ray casting: the noise-free depth of each zone of a moving ring."""

import dataclasses

import numpy as np

from tofgesture_ros.core.types import Array
from tofgesture_ros.ring.frame import ZONES
from tofgesture_ros.ring.geometry import HALF_VIEW, ZONE_RAYS, ZONE_WIDTH, RingGeometry
from tofgesture_ros.simulation.motion.body import Capsules

_RAY_LENGTHS = np.linalg.norm(ZONE_RAYS, axis=1).astype(np.float32)
_UNIT_RAYS = (ZONE_RAYS.T / _RAY_LENGTHS).astype(np.float32)
_APERTURE_M = 0.002
_OCCLUSION_SCALE_M = 0.04
_BATCH_SIZE = 400


@dataclasses.dataclass(frozen=True)
class Box:
    """A box whose axes are the columns of `rotation`. A hollow box is seen from inside."""

    centre: Array
    half_size: Array
    rotation: Array
    hollow: bool = False

    def get_clearance(self, points: Array) -> float:
        """Return the minimum distance (m) from `points` to the solid box."""
        outside = np.maximum(np.abs((points - self.centre) @ self.rotation) - self.half_size, 0)
        return float(np.linalg.norm(outside, axis=-1).min())


class RingRaycaster:
    """The ring's sensors along a path. Depths are float32 (T, sensors, 64), in upright order."""

    def __init__(self, geometry: RingGeometry, centres: Array, rotations: Array) -> None:
        """`centres` (T, 3) and `rotations` (T, 3, 3) are the ring's poses in the room frame."""
        self._is_static = bool((centres == centres[0]).all() and (rotations == rotations[0]).all())
        self._origins = (centres[:, None] + geometry.origins @ rotations.swapaxes(1, 2)).astype("f")
        self._rotations = (rotations[:, None] @ geometry.turns).astype("f")

    def cast_boxes(self, boxes: list[Box]) -> Array:
        """Return the depth of the nearest box along each zone's central ray."""
        frames = slice(0, 1) if self._is_static else slice(None)
        origins, rotations = self._origins[frames], self._rotations[frames]
        depth = np.full((*origins.shape[:2], ZONES), np.inf, np.float32)
        for box in boxes:
            rotation = box.rotation.astype("f")
            axes = np.moveaxis(rotation.T @ rotations, 2, 0).reshape(-1, 3)
            inverse_ray = 1 / (axes @ ZONE_RAYS.T.astype("f") + np.float32(1e-9))
            inverse_ray = inverse_ray.reshape(3, *depth.shape)
            middle = np.moveaxis((box.centre.astype("f") - origins) @ rotation, 2, 0)[..., None]
            middle = middle * inverse_ray
            half = np.abs(inverse_ray) * box.half_size.astype("f")[:, None, None, None]
            enter, leave = (middle - half).max(0), (middle + half).min(0)
            hit = leave if box.hollow else np.where(enter < leave, enter, -1)
            np.minimum(depth, hit, out=depth, where=hit > 0)
        return np.repeat(depth, len(self._origins), 0) if self._is_static else depth

    def draw_surface(
        self, depth: Array, capsules: Capsules, min_coverage: Array, reflectance: Array, blur: float
    ) -> None:
        """Write one connected surface into `depth`, in the zones where its return is strongest.

        It must cover half of a zone against a surface just behind it, but only `min_coverage`
        against a distant one. `reflectance` scales the coverage, and `blur` the zone width.
        """
        cells, starts, ends, radii = self._cull_capsules(capsules)
        zones, min_coverage = depth.reshape(-1, ZONES), min_coverage.reshape(-1, ZONES)
        # Small batches stay in the processor's cache.
        bounds = np.unique([*np.searchsorted(cells, cells[::_BATCH_SIZE]), len(cells)])
        for batch in map(slice, bounds[:-1], bounds[1:]):
            coverage, ranges = _compute_coverage(starts[batch], ends[batch], radii[batch], blur)
            coverage *= reflectance.reshape(-1, ZONES)[cells[batch]]
            _merge_returns(zones, min_coverage, cells[batch], coverage, ranges)

    def _cull_capsules(self, capsules: Capsules) -> tuple[Array, Array, Array, Array]:
        """Return each potentially visible (cell, capsule) pair, in its sensor's frame."""
        into_sensor = self._rotations.swapaxes(2, 3)
        shift = into_sensor @ self._origins[..., None]
        stacked = into_sensor.reshape(len(shift), -1, 3)
        starts, ends = (
            (stacked @ points.astype("f").swapaxes(1, 2)).reshape(*shift.shape[:3], -1) - shift
            for points in (capsules.starts, capsules.ends)
        )
        radii = capsules.radii.astype("f")
        slope = float(np.tan(HALF_VIEW) + ZONE_WIDTH / 2)
        start_edge, end_edge = (slope * points[:, :, 0] + 1.2 * radii for points in (starts, ends))
        visible = (start_edge > 0) | (end_edge > 0)
        for axis in (1, 2):
            start, end = starts[:, :, axis], ends[:, :, axis]
            visible &= (start < start_edge) | (end < end_edge)
            visible &= (start > -start_edge) | (end > -end_edge)
        frame, sensor, index = np.nonzero(visible)
        cells = frame * visible.shape[1] + sensor
        return (cells, starts[frame, sensor, :, index], ends[frame, sensor, :, index], radii[index])


def _compute_coverage(starts: Array, ends: Array, radii: Array, blur: float) -> tuple[Array, Array]:
    """Return the covered fraction and the range for each capsule and zone."""
    radius = radii[:, None]
    length = np.linalg.norm(ends - starts, axis=1, keepdims=True) + np.float32(1e-6)
    axis = (ends - starts) / length
    start_along_ray, axis_along_ray = starts @ _UNIT_RAYS, axis @ _UNIT_RAYS
    start_along_axis = (starts * axis).sum(1, keepdims=True)
    # The point of the capsule axis that passes closest to each ray.
    along = (start_along_ray * axis_along_ray - start_along_axis) / (1.001 - axis_along_ray**2)
    along = np.minimum(np.maximum(along, 0), length)
    ranges = start_along_ray + along * axis_along_ray
    squared = (starts**2).sum(1, keepdims=True) + along * (2 * start_along_axis + along)
    miss = np.sqrt(np.maximum(squared - ranges**2, 0))
    width = np.abs(ranges) * float(blur * ZONE_WIDTH) + 2 * _APERTURE_M
    overlap = np.minimum(np.maximum(radius + width / 2 - miss, 0), np.minimum(2 * radius, width))
    coverage = overlap / width * np.minimum((length + radius) / width, 1)
    inset = np.maximum(miss - width / 4, 0)
    ranges -= np.sqrt(np.maximum(radius**2 - inset**2, 0))
    return coverage * (ranges > 0), ranges


def _merge_returns(
    zones: Array, min_coverage: Array, cells: Array, coverage: Array, ranges: Array
) -> None:
    """Merge the capsules of each cell (one sensor in one frame) into `zones`."""
    cells, firsts, owners = np.unique(cells, return_index=True, return_inverse=True)
    members = (owners == np.arange(len(cells))[:, None]).astype(np.float32)
    # Within one surface nearer capsules occlude those behind them.
    nearest = np.minimum.reduceat(ranges + np.float32(99) * (coverage <= 0), firsts)
    weights = coverage / (1 + np.square(np.square((ranges - nearest[owners]) / _OCCLUSION_SCALE_M)))
    surface = members @ (weights * ranges) / (members @ weights + np.float32(1e-20)) / _RAY_LENGTHS
    before, minimum = zones[cells], min_coverage[cells]
    threshold = minimum + (0.5 - minimum) * np.square(surface / before)
    is_strongest = (members @ coverage > threshold) & (surface < before) & (surface > 0.01)
    zones[cells] = np.where(is_strongest, surface, before)
