import numpy as np
import pytest
from bridge.rings import (
    create_reading_sets,
    get_depths,
    get_fault_text,
    get_faults,
    get_raw_depths,
    recognize_labels,
    send_sets,
)
from bridge.soaking import ERROR_KEYS, run_soak
from scripted import SCRIPT

from tofgesture_ros.bridge.sensor import Reading
from tofgesture_ros.ring.recognizer import RingRecognizer
from tofgesture_ros.simulation.bridge import Fault

FAULTS = [fault for fault in Fault if fault is not Fault.NONE]


def test_with_one_packet_in_a_hundred_corrupt_the_gestures_are_found_in_intact_frames(bench):
    ring, sets = bench(10), create_reading_sets(10)
    ring.corruption_probability = 0.01
    frames = send_sets(ring, sets, Fault.FLIPPED_BITS)
    measured = {(r.sensor, get_depths(r).tobytes()) for readings in sets for r in readings}
    images = [(s, image) for ring in get_raw_depths(frames) for s, image in enumerate(ring)]
    published = [(sensor, image.tobytes()) for sensor, image in images if not np.isnan(image).all()]
    assert set(published) <= measured
    assert 0.98 * ring.reading_count < len(published) < ring.reading_count - 10
    assert recognize_labels(frames) == SCRIPT


@pytest.mark.parametrize("sketch", ["tofgesture", "hiro", "sparkfun"])
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name.lower())
def test_no_fault_makes_a_motion_command_of_a_palm_and_frames_resume(bench, sketch, fault):
    ring, frames = bench(3, sketch), []
    ring.faulty_sensor = 1
    sets = create_reading_sets(3, "stop")
    for index, readings in enumerate(sets):  # on and off at the pace of a beckoning hand
        faulty = index % 10 < (5 if fault is not Fault.FLOOD else 1)
        frames += ring.send(readings, fault if faulty else Fault.NONE)
    frames += (clean_frames := send_sets(ring, sets[:30]))
    assert set(recognize_labels(frames, shipped_weights=True)) <= {"stop"}
    assert (np.diff([frame.stamp for frame in frames]) > 0).all()
    assert not np.all([frame.missing for frame in clean_frames[-3:]], axis=0).any()
    assert clean_frames[-1].stamp == pytest.approx(ring.now, abs=0.15)


@pytest.mark.parametrize(
    ("fault", "part", "message"),
    [
        (Fault.FLIPPED_BITS, "link", "corrupt frames"),
        (Fault.CUT, "link", "corrupt frames"),
        (Fault.ENDLESS_LINE, "link", "bytes arrive but no frames"),
        (Fault.SILENCE, "link", "open but silent"),
        (Fault.UNPLUG, "link", "does not exist"),
        (Fault.FROZEN, "sensor 1", "frozen"),
        (Fault.DEAD, "sensor 1", "no frames"),
        (Fault.FLOOD, "sensor 1", "flood"),
    ],
)
def test_diagnostics_name_the_fault_and_then_its_end(bench, fault, part, message):
    ring, sets = bench(3), create_reading_sets(3)
    ring.faulty_sensor = 1
    send_sets(ring, sets[:20])
    assert get_faults(ring.reader) == {}
    send_sets(ring, sets[20:55], fault)
    assert message in next(text for name, text in get_faults(ring.reader).items() if part in name)
    send_sets(ring, sets[55:150])
    assert get_faults(ring.reader) == {}


def test_a_reboot_is_named_and_loses_nothing_more(bench):
    ring, sets = bench(3), create_reading_sets(3)
    frames = (
        send_sets(ring, sets[:20])
        + send_sets(ring, sets[20:22], Fault.REBOOT)
        + send_sets(ring, sets[22:40])
    )
    assert "restarted" in get_fault_text(ring.reader)
    assert (~np.array([frame.missing for frame in frames])).sum() == ring.reading_count


@pytest.mark.parametrize("fault", [Fault.FROZEN, Fault.DEAD])
def test_a_frozen_or_dead_sensor_is_missing_and_the_ring_is_blind_there(bench, fault):
    ring, sets, recognizer = bench(3), create_reading_sets(3), RingRecognizer()
    ring.faulty_sensor = 2
    frames = send_sets(ring, sets[:10]) + send_sets(ring, sets[10:40], fault)
    for frame in frames:
        recognizer.step(frame)
    assert all(frame.missing[2] for frame in frames[15:])
    assert len(frames) == 40
    assert recognizer.status.blind == pytest.approx([np.radians(72)])


@pytest.mark.parametrize("targets", [0, 3, 64])
def test_a_still_or_empty_scene_is_not_frozen(bench, targets):
    ring, rng = bench(1), np.random.default_rng(0)
    statuses = np.where(np.arange(64) < targets, 5, 255)
    noise = rng.normal(0, 0.4 * (targets == 64), (100, 64))
    frames = send_sets(
        ring, [[Reading(0, np.rint(150 + np.arange(64) + n), statuses)] for n in noise]
    )
    assert len(frames) == 100


@pytest.mark.parametrize("sketch", ["tofgesture", "json"])
def test_frames_resume_within_two_seconds_of_a_replug(bench, sketch):
    ring, sets = bench(3, sketch), create_reading_sets(3)
    send_sets(ring, sets[:10])
    send_sets(ring, sets[10:41], Fault.UNPLUG)
    replugged, ring.device_s = ring.now, 0.0
    assert send_sets(ring, sets[41:80])[0].stamp - replugged < 0.7


@pytest.mark.parametrize("sketch", ["tofgesture", "json"])
def test_a_backlog_is_dropped_rather_than_replayed(bench, sketch):
    ring, sets = bench(1, sketch), create_reading_sets(1)
    send_sets(ring, sets[:10])
    ring.reader.poll, poll = (lambda _: []), ring.reader.poll  # the driver is stalled
    send_sets(ring, sets[10:18])
    ring.now, ring.device_s, ring.reader.poll = ring.now + 2, ring.device_s + 2, poll
    assert poll(0) == []
    assert ring.reader.sensors[0].drop_counts["stale"] == len(
        [each for each in sets[10:18] if each]
    )
    assert send_sets(ring, sets[18:22])


@pytest.mark.parametrize("drift", [0, -0.9])
def test_ten_times_the_rate_loses_nothing(bench, drift):
    ring, frames = bench(10), []
    ring.drift = drift  # the device's clock runs as fast as the frames, or as the host's
    for readings in create_reading_sets(10):
        ring.now -= 0.9 / 15
        frames += ring.send(readings)
    frames += ring.send([]) + ring.send([]) + ring.send([])
    assert (~np.array([frame.missing for frame in frames])).sum() == ring.reading_count


def test_a_short_soak_accounts_for_every_frame(tmp_path):
    *_, totals = run_soak(3500, tmp_path, max_gap=5)
    assert len(totals["faults"]) == len(FAULTS)
    assert totals["published"] > 0.5 * totals["frames made"]
    assert [totals[k] for k in ERROR_KEYS] == [0, 0, 0]
