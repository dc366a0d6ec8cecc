import numpy as np
import pytest

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.ring.geometry import MOUNTINGS, RingGeometry
from tofgesture_ros.ring.scorer import FARTHEST_M, SECTORS, flatten_depths, get_view_indices


def locate_single_target(geometry, sensor, zone):
    raw = np.full((geometry.sensors, 64), np.inf, np.float32)
    raw[sensor, zone] = 1.0
    return geometry.panorama(raw)


def test_sensor_zero_is_rightmost_and_zone_zero_is_up_and_left():
    geometry = RingGeometry()
    panorama = locate_single_target(geometry, 0, 0)
    assert np.argwhere(np.isfinite(panorama)).tolist() == [[0, 72]]
    assert geometry.points(panorama)[0] == pytest.approx([1.05, 0.3624, 0.3624], abs=1e-3)


def test_sensors_follow_counter_clockwise():
    geometry = RingGeometry()
    raw = np.full((10, 64), np.nan, np.float32)
    raw[2] = 1
    x, y, _ = geometry.points(geometry.panorama(raw)).mean(0)
    assert np.degrees(np.arctan2(y, x)) == pytest.approx(72)


@pytest.mark.parametrize(
    ("mounting", "expected_zone"),
    [("rotate90", [1, 7]), ("rotate180", [7, 6]), ("mirror0", [0, 6]), ("mirror90", [6, 7])],
)
def test_a_mounting_moves_raw_zone_one(mounting, expected_zone):
    panorama = locate_single_target(RingGeometry(1, mountings=mounting), 0, 1)
    assert np.argwhere(np.isfinite(panorama)).tolist() == [expected_zone]


def test_raw_undoes_every_mounting():
    geometry = RingGeometry(8, mountings=tuple(MOUNTINGS))
    raw = np.random.default_rng(0).random((8, 64), np.float32)
    np.testing.assert_array_equal(geometry.to_raw_zones(geometry.panorama(raw)), raw)


def test_masked_zones_are_invalid_and_survive_tof_info():
    geometry = RingGeometry.from_json(RingGeometry(2, masked_zones="s1z9").to_json())
    assert np.argwhere(np.isnan(geometry.panorama(np.ones((2, 64))))).tolist() == [[1, 1]]


def test_only_adjoining_sensors_share_a_sector():
    geometry = RingGeometry(3, bearings_deg=(0, -36, 180))
    panorama = geometry.panorama(np.repeat([[1.0], [2.0], [3.0]], 64, 1))
    views = flatten_depths(panorama)[get_view_indices(geometry, SECTORS)][:, 0, [0, 8, 15]]
    assert views.tolist() == [[FARTHEST_M, 1, 2], [1, 2, FARTHEST_M], [FARTHEST_M, 3, FARTHEST_M]]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"sensors": 11}, "sensors must be from 1 to 10"),
        ({"sensors": 2.5}, "sensors must be a whole number"),
        ({"radius_m": "nan"}, "radius_m must be a number"),
        ({"mountings": "upside"}, "must be one of rotate0"),
        ({"bearings_deg": [0, 1]}, "one for each of the 10"),
        ({"masked_zones": "s0z64"}, "s0z0 to s9z63"),
    ],
)
def test_bad_values_name_the_fix(values, message):
    with pytest.raises(UserError, match=message):
        RingGeometry(**values)
