import numpy as np
import pytest

from tofgesture_ros.bridge.clock import LinkClock, RosStamper
from tofgesture_ros.bridge.sensor import Reading

TRUE_TIMES = 50 + np.arange(900) / 15


def stamp_readings(device_s, arrivals, clock=None):
    clock, stamps = clock or LinkClock(), []
    for arrival in np.unique(arrivals):
        times = [
            None if np.isnan(s) else round(s * 1e6) % 2**32 for s in device_s[arrivals == arrival]
        ]
        stamps += clock.compute_stamps([Reading(0, None, None, None, us) for us in times], arrival)
    assert (np.diff(stamps) > 0).all()
    return np.array(stamps)


def create_bursty_arrivals(seed):
    """Each frame takes 1 to 4 ms, and now and then the bus holds everything for 0.3 s."""
    rng = np.random.default_rng(seed)
    delays = rng.uniform(0.001, 0.004, len(TRUE_TIMES)) + 0.3 * (rng.random(len(TRUE_TIMES)) < 0.03)
    delays[0] = 0.001
    return np.maximum.accumulate(TRUE_TIMES + delays)


@pytest.mark.parametrize("drift", [-0.01, -1e-4, 0, 0.01])
@pytest.mark.parametrize("start", [0, 2**32 / 1e6 - 30])
def test_stamps_track_the_true_time_through_drift_wrap_and_bursts(drift, start):
    clock = LinkClock()
    stamps = stamp_readings(
        start + (TRUE_TIMES - 50) * (1 + drift), create_bursty_arrivals(1), clock
    )
    assert np.abs(stamps - TRUE_TIMES).max() < 0.03
    assert np.median(np.abs(stamps - TRUE_TIMES)) < 0.004
    assert clock.restart_count == 0


@pytest.mark.parametrize("uptime", [3, 600, 3000])
def test_a_reboot_is_counted_and_does_not_move_the_stamps(uptime):
    clock, device = (
        LinkClock(),
        np.where(TRUE_TIMES < 80, uptime + TRUE_TIMES - 50, TRUE_TIMES - 80),
    )
    assert stamp_readings(device, TRUE_TIMES + 0.002, clock) == pytest.approx(TRUE_TIMES + 0.002)
    assert clock.restart_count == 1


def test_a_backlog_keeps_its_age_but_a_paused_clock_is_caught_up():
    backlog = np.where((TRUE_TIMES > 60) & (TRUE_TIMES < 63), 63, TRUE_TIMES)
    assert stamp_readings(TRUE_TIMES, backlog) == pytest.approx(TRUE_TIMES, abs=0.07)
    paused = stamp_readings(TRUE_TIMES, TRUE_TIMES + 5 * (TRUE_TIMES >= 60))
    assert paused[170:] == pytest.approx(TRUE_TIMES[170:] + 5, abs=0.01)


def test_a_burst_without_a_clock_is_spread_back_over_its_time():
    stamps = stamp_readings(np.full(900, np.nan), np.repeat(TRUE_TIMES[2::3], 3))
    assert stamps == pytest.approx(TRUE_TIMES)


def test_ros_stamps_run_backward_only_with_the_ros_clock():
    stamper = RosStamper()
    inputs = [(0.01, 100), (0.2, 100.1), (0.01, 100.2), (0.01, 100.2), (0.01, 40), (0.01, 0)]
    stamps = [stamper.get_stamp(age, now) for age, now in inputs]
    assert stamps == pytest.approx([99.99, 99.99, 100.19, 100.19, 39.99, 0])
