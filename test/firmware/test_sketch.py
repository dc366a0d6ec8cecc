"""The sketch, compiled for this computer against fake/, with its bytes fed to the real driver."""

import re
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from bridge.rings import (
    create_reading_sets,
    get_depths,
    get_faults,
    get_raw_depths,
    recognize_labels,
)
from processes import ROOT
from scripted import SCRIPT

from tofgesture_ros.bridge.protocol import encode_feedback
from tofgesture_ros.simulation.bridge import FaultInjector

FAKE, FIRMWARE = ROOT / "test/firmware/fake", ROOT / "firmware"
COMPILE = ["g++", "-std=gnu++17", "-Wall", "-Wextra", "-Werror", f"-I{FAKE}"]
COMPILE += [f"-I{FIRMWARE}/ring_bridge", FAKE / "world.cpp"]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    directory = tmp_path_factory.mktemp("firmware")
    flags = re.findall(r"-D\S+", (FIRMWARE / "platformio.ini").read_text())
    subprocess.run([*COMPILE, *flags, "-O1", "-o", directory / "world"], check=True)
    sets = create_reading_sets(10)
    scene = np.zeros((len(sets), 10), [("mm", "<i2", 64), ("rest", "u1", (3, 64))])
    for index, readings in enumerate(sets):
        for sensor, distances, statuses, *_ in readings:
            empty = statuses == 255  # such a zone may keep a status that looks valid
            scene[index, sensor] = distances, [np.where(empty, 5, statuses), ~empty, 0 * statuses]
    scene.tofile(directory / "scene")
    return directory


@pytest.fixture
def run_firmware(world, tmp_path):
    ring = FaultInjector(tmp_path, 10)

    def run_sketch(seconds, *events):
        command = [world / "world", world / "scene", str(seconds), *events]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        result = SimpleNamespace(frames=[], leds=[], ended=None, faults={}, reader=ring.reader)
        start_time, pending = ring.now, b""
        for kind, time, *rest in map(str.split, output.splitlines()):
            if kind == "leds":
                result.leds.append((int(time), rest))
            elif kind != "usb":
                result.ended = kind, int(time)
            else:
                pending += bytes.fromhex(rest[0])
                if start_time + int(time) / 1e6 - ring.now > 0.015:
                    ring.now = start_time + int(time) / 1e6
                    ring.ports[0].write(pending)
                    result.frames += ring.reader.poll(0)
                    pending = b""
                    if int(ring.now - start_time) not in result.faults:
                        result.faults[int(ring.now - start_time)] = get_faults(ring.reader)
        result.during = lambda a, b: [f for f in result.frames if a <= f.stamp - start_time < b]
        result.values = {item.name.split(" /")[0]: item.values for item in ring.reader.get_health()}
        return result

    yield run_sketch
    ring.close()


def count_frames_per_sensor(frames):
    """For each sensor, how many of the sets have it."""
    return (~np.array([frame.missing for frame in frames])).sum(0)


def test_ten_sensors_start_range_at_full_rate_and_carry_the_gestures(run_firmware):
    length = len(create_reading_sets(10)) / 15
    result = run_firmware(2 * length)
    frames = result.during(length, 2 * length)
    assert result.ended is None
    assert "starting" in result.faults[3]["sensor 9"]
    assert get_faults(result.reader) == {}
    assert len(frames) / length == pytest.approx(15, rel=0.03)
    assert (count_frames_per_sensor(frames) > 0.95 * len(frames)).all()
    measured = {
        (r.sensor, get_depths(r).tobytes())
        for readings in create_reading_sets(10)
        for r in readings
    }
    images = [(s, image) for ring in get_raw_depths(frames) for s, image in enumerate(ring)]
    assert {(s, image.tobytes()) for s, image in images if np.isfinite(image).any()} <= measured
    assert recognize_labels(frames) == SCRIPT
    assert result.values["link"]["last reset"] == "power-on or brown-out"
    assert result.values["link"]["restarts"] == result.values["link"]["corrupt"] == 0


def test_a_warm_reboot_finds_sensors_at_either_address(run_firmware):
    result = run_firmware(18, "0:warm:7")
    assert (result.ended, get_faults(result.reader)) == (None, {})
    assert result.values["link"]["last reset"] == "watchdog"


def test_sensors_that_lose_power_are_named_and_recovered_while_the_rest_range(run_firmware):
    result = run_firmware(32, "18000:cut:2", "18000:cut:3", "22000:power:2", "22000:power:3")
    assert result.ended is None
    assert set(result.faults[21]) == {"sensor 2", "sensor 3"}
    assert "does not answer" in result.faults[21]["sensor 2"]
    assert np.delete(count_frames_per_sensor(result.during(18, 30)), [2, 3]).min() > 0.9 * 12 * 15
    assert get_faults(result.reader) == {}
    assert [result.values[f"sensor {n}"]["starts"] for n in (1, 2, 3)] == [1, 2, 2]


def test_a_sensor_lost_in_its_upload_or_stalled_holds_up_no_other(run_firmware):
    result = run_firmware(30, "500:cut:0", "20000:stall:7")
    assert result.ended is None
    assert "does not range" in result.faults[22]["sensor 7"]
    assert set(get_faults(result.reader)) == {"sensor 0"}
    assert result.leds[-1][1] == ["402000"] + ["000000"] * 9


def test_a_host_that_stops_reading_costs_whole_packets_and_no_reset(run_firmware):
    result = run_firmware(24, "18000:clog:3000")
    assert result.ended is None
    assert result.values["link"]["unsent"] > 300
    assert result.values["link"]["corrupt"] == 0
    assert result.during(18.1, 20.4) == []
    assert count_frames_per_sensor(result.during(22, 23)).min() >= 14


def test_the_watchdog_ends_a_hang(run_firmware):
    kind, milliseconds = run_firmware(10, "3000:hang").ended
    assert (kind, milliseconds) == ("watchdog", pytest.approx(5000, abs=150))


def test_feedback_lights_one_side_for_a_second_and_damage_lights_none(run_firmware):
    stop, spin = encode_feedback(4, "stop").hex(), encode_feedback(2, "spin").hex()
    damaged, beyond = spin[:12] + "03" + spin[14:], encode_feedback(99, "spin").hex()
    *_, (on, lit), (off, dark) = run_firmware(20, f"18000:host:d547{damaged}{beyond}{stop}").leds
    assert lit == ["000000"] * 4 + ["ff0000"] + ["000000"] * 5
    assert dark == ["000000"] * 10
    assert (on, off) == pytest.approx((18000, 19000), abs=50)


def test_a_build_without_the_trimming_flags_is_refused():
    command = [*COMPILE, "-DDEFAULT_I2C_BUFFER_LEN=32", "-E", "-o", "-"]
    assert "build with the flags" in subprocess.run(command, capture_output=True, text=True).stderr
