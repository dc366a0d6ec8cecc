import numpy as np
import pytest

from tofgesture_ros.bridge.assembly import SetAssembler
from tofgesture_ros.bridge.sensor import Reading, StatusMask
from tofgesture_ros.ring.frame import to_images
from tofgesture_ros.ring.geometry import RingGeometry


class AssemblerHarness(SetAssembler):
    def __init__(self, sensors):
        super().__init__(RingGeometry(sensors), StatusMask(), wait_s=0.13)

    def push_reading(self, sensor, mm, stamp, arrival=None):
        arrival = stamp if arrival is None else arrival
        reading = Reading(sensor, np.full(64, mm, np.int16), np.full(64, 5, np.uint8))
        assert self.add_reading(sensor, reading, stamp, arrival)
        return self.pop_frames(arrival)


def get_serial_numbers(frames):
    return np.rint([to_images(frame.panorama)[:, 0, 0] * 1000 for frame in frames])


def test_a_set_waits_for_every_sensor_and_has_one_stamp():
    assembler = AssemblerHarness(3)
    assert assembler.push_reading(2, 300, 1.00) == assembler.push_reading(0, 100, 1.01) == []
    (frame,) = assembler.push_reading(1, 200, 1.02)
    assert frame.stamp == 1.02
    assert frame.panorama[0, ::8] == pytest.approx([0.3, 0.2, 0.1])


def test_a_late_sensor_is_missing_rather_than_old():
    assembler = AssemblerHarness(2)
    assembler.push_reading(0, 100, 0.0)
    assembler.push_reading(1, 200, 0.0)
    assert assembler.push_reading(0, 101, 0.07) == assembler.pop_frames(0.1) == []
    (frame,) = assembler.pop_frames(0.21)
    assert frame.missing.tolist() == [False, True]
    assert not assembler.add_reading(1, None, stamp=0.001, arrival=0.3)


def test_a_dead_sensor_stops_delaying_the_others():
    assembler = AssemblerHarness(2)
    for tick in range(15):
        assembler.push_reading(0, 100, tick / 15)
    (frame,) = assembler.push_reading(0, 777, 1.0)
    assert frame.panorama[0, -1] == pytest.approx(0.777)


def test_a_lost_packet_does_not_leave_the_sets_a_period_behind():
    assembler = AssemblerHarness(3)
    for tick in range(1, 9):
        sensors = (1, 2) if tick == 3 else (0, 1, 2)
        closed = [assembler.push_reading(sensor, tick, tick / 15) for sensor in sensors]
    assert closed[:2] == [[], []]
    assert get_serial_numbers(closed[2]).tolist() == [[8, 8, 8]]


def test_bursts_on_two_ports_still_pair_by_time():
    assembler, frames = AssemblerHarness(2), []
    for burst in range(0, 30, 3):
        for sensor in (0, 1):
            for tick in range(burst, burst + 3):
                frames += assembler.push_reading(
                    sensor, tick + 1, tick / 15, (burst + 2) / 15 + sensor * 0.02
                )
    assert get_serial_numbers(frames).tolist() == [[tick, tick] for tick in range(1, 31)]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rate", [15, 9.6])
def test_free_running_sensors_form_sets_at_their_full_rate(seed, rate):
    rng = np.random.default_rng(seed)
    periods = rng.uniform(0.995, 1.005, 10) / rate
    times = (rng.random(10) + np.arange(300)[:, None]) * periods + rng.normal(0, 5e-4, (300, 10))
    assembler, frames = AssemblerHarness(10), []
    for index in np.argsort(times, axis=None).tolist():
        frames += assembler.push_reading(index % 10, 500, times.flat[index])
    steady = frames[40:-5]
    assert 1 / np.diff([frame.stamp for frame in steady]).mean() == pytest.approx(rate, rel=0.02)
    assert np.mean([frame.missing for frame in steady]) < 0.02


@pytest.mark.parametrize("seed", range(10))
def test_each_reading_is_published_exactly_once_and_in_order(seed):
    rng = np.random.default_rng(seed)
    assembler, frames, sent, now = AssemblerHarness(4), [], [[], [], [], []], 0.0
    for serial in range(1, 500):
        now += rng.exponential(0.03)
        sensor = rng.choice(4, p=[0.4, 0.35, 0.2, 0.05])
        sent[sensor].append(serial)
        frames += assembler.push_reading(sensor, serial, now)
    frames += assembler.pop_frames(now + 1)
    assert [row[~np.isnan(row)].tolist() for row in get_serial_numbers(frames).T] == sent
    assert (np.diff([frame.stamp for frame in frames]) > 0).all()
