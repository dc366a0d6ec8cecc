"""The formats whose sensor the host drives, through the real SDK."""

import contextlib
import json
import os
import time
from pathlib import Path

import numpy as np
import pytest
import smbus2
from bridge import fake_sensor as fake
from bridge.rings import (
    create_reading_sets,
    get_depths,
    get_fault_text,
    get_raw_depths,
    recognize_labels,
)
from depz_sensor_sdk import vl53l8 as sdk
from scripted import SCRIPT

from tofgesture_ros.bridge import depz_sdk
from tofgesture_ros.bridge.reader import RingReader
from tofgesture_ros.bridge.sensor import Reading
from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.node_settings import BridgeSettings
from tofgesture_ros.ring.geometry import RingGeometry
from tofgesture_ros.simulation.bridge import PseudoPort

CAPTURE = os.environ.get("TOFGESTURE_DEPZ_CAPTURE")


@pytest.fixture(autouse=True)
def _shorten_delays(monkeypatch):
    for platform in (sdk._BridgePlatform, depz_sdk._I2cPlatform):
        monkeypatch.setattr(platform, "sleep_ms", lambda *_: time.sleep(1e-4))
    monkeypatch.setattr(depz_sdk, "FRAME_TIMEOUT_S", 60)


@pytest.fixture
def connect_chip(tmp_path, monkeypatch):
    """Connects chips by a format, and gives their paths."""
    chips = {}
    monkeypatch.setattr(smbus2.SMBus, "_get_funcs", lambda bus: 0)
    monkeypatch.setattr(
        smbus2.SMBus, "i2c_rdwr", lambda bus, *m: chips[os.fstat(bus.fd).st_ino].transfer(*m)
    )
    with contextlib.ExitStack() as cleanup:

        def connect(name, chip):
            if name == "depz":
                port = cleanup.enter_context(contextlib.closing(PseudoPort()))
                cleanup.enter_context(fake.serve_depz_board(port, chip))
                return port.path
            (path := tmp_path / f"i2c-{len(chips)}").touch()
            chips[path.stat().st_ino] = chip
            return str(path)

        yield connect


def poll_until(reader, condition):
    frames, deadline = [], time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, get_fault_text(reader)
        frames += reader.poll(0.01)
    return frames


@pytest.mark.parametrize("name", ["depz", "i2c"])
def test_a_driven_sensor_gives_the_same_frames_and_gestures(connect_chip, name):
    chips, now, frames = [fake.Chip() for _ in range(3)], 0.0, []
    paths = [connect_chip(name, chip) for chip in chips]
    reader = RingReader(BridgeSettings(paths, name), RingGeometry(3), lambda: now)
    poll_until(reader, lambda: all(chip.started.is_set() for chip in chips))
    sets = [readings for readings in create_reading_sets(3, pause_frames=10) if len(readings) == 3]
    for count, readings in enumerate(sets, 1):
        now += 1 / 15
        for chip, reading in zip(chips, readings, strict=True):
            chip.frames.put(reading._replace(device_us=round(now * 1e6)))
        frames += poll_until(
            reader, lambda n=count: {s.accepted_count for s in reader.sensors} == {n}
        )
    for chip in chips:  # a thread notices the closed link at its next frame
        for _ in range(5):
            chip.frames.put(sets[0][0])
    reader.close()
    np.testing.assert_array_equal(
        get_raw_depths(frames), [list(map(get_depths, each)) for each in sets]
    )
    assert recognize_labels(frames) == SCRIPT
    assert chips[0].uploaded == sdk.VL53L8CX(None).firmware
    assert chips[0].settings[sdk.uld_module.DCI_FREQ_HZ][1] == 15


@pytest.mark.parametrize("name", ["depz", "i2c"])
def test_a_sensor_that_stops_is_reported_and_restarted(connect_chip, name, monkeypatch):
    monkeypatch.setattr(depz_sdk, "FRAME_TIMEOUT_S", 0.05)
    reader = RingReader(
        BridgeSettings(connect_chip(name, chip := fake.Chip()), name), RingGeometry(1)
    )
    poll_until(reader, lambda: "the sensor stopped" in get_fault_text(reader))
    with fake.run_in_thread(
        lambda: (chip.frames.put(create_reading_sets(1)[0][0]), time.sleep(0.02))
    ):
        poll_until(reader, lambda: reader.sensors[0].last_arrival > 0)
    reader.close()


@pytest.mark.parametrize("name", ["depz", "i2c"])
def test_a_missing_port_or_package_is_explained(tmp_path, monkeypatch, name):
    settings = BridgeSettings(str(tmp_path / "absent"), name)
    reader = RingReader(settings, RingGeometry(1))
    poll_until(reader, lambda: "does not exist" in get_fault_text(reader))
    reader.close()
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    with pytest.raises(UserError, match="pip install depz-sensor-sdk"):
        RingReader(settings, RingGeometry(1))


@pytest.mark.skipif(not CAPTURE, reason="set TOFGESTURE_DEPZ_CAPTURE to the SDK's 8x8 .depzrec")
def test_a_real_capture_decodes_to_its_expected_frames():
    from depz_sensor_sdk.transport.record_replay import ReplayLink

    expected = json.loads(Path(CAPTURE).with_suffix(".expected.json").read_text())["frames"]
    replay, port = ReplayLink(CAPTURE), PseudoPort()
    replay.write(bytes(7))  # the capture opens with one more request for the firmware's name
    replay.read()

    def step():
        replay.write(port.read(0.002))
        port.write(replay.read(0))

    settings = BridgeSettings(port.path, "depz", max_age_s=10)
    with (
        fake.run_in_thread(step),
        contextlib.closing(RingReader(settings, RingGeometry(1))) as reader,
    ):
        frames = poll_until(reader, lambda: reader.sensors[0].accepted_count == len(expected))
    port.close()
    readings = [Reading(0, np.array(f["distance_mm"]), f["target_status"]) for f in expected]
    np.testing.assert_array_equal(get_raw_depths(frames)[:, 0], list(map(get_depths, readings)))
    assert len(frames) == 45
