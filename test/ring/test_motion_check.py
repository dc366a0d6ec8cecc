import numpy as np
import pytest

from tofgesture_ros.ring.geometry import RingGeometry
from tofgesture_ros.ring.motion_check import MotionCheck


@pytest.mark.parametrize(
    ("hand", "room", "confirmed"),
    [
        (lambda t: 0.06 * np.sin(4 * t), lambda t: 0, True),
        (lambda t: 0.06 * np.sin(4 * t), lambda t: 0.1 * t, True),
        (lambda t: 0.06 * np.sin(4 * t), lambda t: 0.06 * np.sin(4 * t), False),
        (lambda t: 0.3 * max(1 - t, 0), lambda t: 0, False),
    ],
    ids=["a hand beckons", "while the ring travels", "the ring circles", "a palm rests"],
)
def test_only_a_hand_that_moves_by_itself_is_confirmed(hand, room, confirmed):
    rng, check = np.random.default_rng(0), MotionCheck(RingGeometry())
    for time in np.arange(40) / 15:
        panorama = np.full((8, 80), 1.0 + room(time))
        panorama[2:6, -6:-2] = 0.4 + hand(time)
        check.add_frame(panorama + rng.normal(0, 0.004, (8, 80)), after_break=False)
    assert check.is_hand_moving(np.array([0.45, 0, 0])) == confirmed
