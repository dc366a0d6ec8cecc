import numpy as np
import pytest
from bridge import hands

from tofgesture_ros.bridge import calibration
from tofgesture_ros.bridge.calibration import find_layout
from tofgesture_ros.core.errors import UserError
from tofgesture_ros.ring.frame import to_images


@pytest.mark.parametrize("sensors", [1, 4, 10])
@pytest.mark.parametrize("seed", range(8))
def test_any_order_and_mounting_is_recovered(sensors, seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(sensors).tolist()
    family = "mirror" if seed % 4 == 0 else "rotate"
    mountings = [f"{family}{90 * turns}" for turns in rng.integers(4, size=sensors)]
    moves = hands.render_laps(sensors, rng), hands.render_rise(sensors, rng)
    found = find_layout(*(hands.apply_wiring(move, order, mountings) for move in moves))
    assert found == (order, mountings)


def test_too_little_movement_is_rejected_rather_than_guessed():
    rng = np.random.default_rng(0)
    laps, rise, idle = (
        to_images(move(10, rng))
        for move in (hands.render_laps, hands.render_rise, hands.render_idle)
    )
    with pytest.raises(UserError, match="same way twice"):
        find_layout(to_images(hands.render_laps(10, rng, turns=1.2)), rise)
    with pytest.raises(UserError, match="same way twice"):
        find_layout(np.concatenate([laps, laps[::-1]]), rise)
    for wrong in (idle, laps[20:60]):
        with pytest.raises(UserError, match="saw the hand rise"):
            find_layout(laps, wrong)


def test_the_gripper_and_a_swinging_cable_are_masked_but_not_a_fixture_passed_once():
    images = to_images(hands.render_idle(3, np.random.default_rng(0), frames=100))
    images[::5, 2, :, 7] = 0.15
    images[40:46, 1] = 0.2
    mask = calibration.find_occluded_zones(images, 0.3)
    cable = [f"s2z{zone}" for zone in range(7, 64, 8)]
    assert calibration.format_zone_names(mask) == (
        *(f"s0z{zone}" for zone in range(56, 64)),
        *cable,
    )
    assert list(calibration.format_coverage(mask))[-1] == "Coverage lost: 16 of 192 zones (8.3%)"


def test_a_covered_ring_is_not_masked_entirely():
    with pytest.raises(UserError, match="over half"):
        calibration.find_occluded_zones(np.full((30, 2, 8, 8), 0.02), 0.3)
