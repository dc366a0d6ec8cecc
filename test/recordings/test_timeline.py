import math
import random

import bags
import numpy as np
import pytest
from bags import EPOCH, get_storage_file, write_bag, write_split_bag

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.recordings.bags.writer import BagWriter
from tofgesture_ros.recordings.frames import open_recording
from tofgesture_ros.recordings.ring_csv import write_ring_csv
from tofgesture_ros.recordings.timeline import build_timeline, reorder_items
from tofgesture_ros.ring.frame import RingFrame
from tofgesture_ros.ring.geometry import RingGeometry

FRAME_COUNT, RATE_HZ = 120, 16
TIMES = EPOCH + np.arange(FRAME_COUNT) / RATE_HZ
INDICES = list(range(FRAME_COUNT))


def create_panorama(index):
    return np.full((8, 8), 1 + index / 1000, "f")


def create_rows(recorded=TIMES, stamps=TIMES):
    return [
        ("/tof/frames", time, bags.create_image(stamp, create_panorama(index), "32FC1"))
        for index, (time, stamp) in enumerate(zip(recorded, stamps, strict=True))
    ]


def add_step(step, index=50):
    return TIMES + step * (np.arange(FRAME_COUNT) >= index)


def check_recording(path, expected_indices=INDICES, damage=""):
    """Assert each frame's order and time, and return the frames' stamps."""
    with open_recording(path) as recording:
        samples = [
            sample for sample in recording.read_samples() if isinstance(sample.item, RingFrame)
        ]
        assert [round((f.panorama[0, 0] - 1) * 1000) for _, f in samples] == expected_indices
        expected_times = [index / RATE_HZ for index in expected_indices]
        assert [time for time, _ in samples] == pytest.approx(expected_times, abs=1e-3)
        assert recording.get_span().duration == pytest.approx(expected_times[-1], abs=1e-3)
        assert damage in recording.warning if damage else not recording.warning
    return [frame.stamp for _, frame in samples]


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
@pytest.mark.parametrize("step", [-3600, -2, 1e8])
@pytest.mark.parametrize("stamps_step", [False, True])
def test_a_step_of_the_recorder_clock_is_removed(tmp_path, storage, step, stamps_step):
    stamps = add_step(step * stamps_step)
    bag = write_bag(tmp_path / "bag", create_rows(add_step(step), stamps), storage)
    assert check_recording(bag) == stamps.tolist()


def test_a_sensor_that_starts_after_a_step_is_on_the_same_axis(tmp_path):
    rows = create_rows(add_step(-3600))
    rows.insert(
        81, ("/image", rows[80][1], bags.create_image(9, np.zeros((48, 64), "u1"), "mono8"))
    )
    with open_recording(write_bag(tmp_path / "bag", rows)) as recording:
        assert [time for time, item in recording.read_samples() if hasattr(item, "grey")] == [5]


@pytest.mark.parametrize("time", [0, EPOCH - 3600, EPOCH + 3600, 2.1e9])
@pytest.mark.parametrize("index", [0, 50, FRAME_COUNT - 1])
def test_outliers_do_not_move_the_timeline(tmp_path, time, index):
    rows = create_rows()
    rows.insert(index, ("/notes", time, bags.create_string("unrelated")))
    rows.insert(
        index, ("/tof/frames", time, bags.create_image(time, create_panorama(900), "32FC1"))
    )
    check_recording(write_bag(tmp_path / "extra", rows))
    corrupt = np.where(np.arange(FRAME_COUNT) == index, time, TIMES)
    for name, rows in [
        ("time", create_rows(recorded=corrupt)),
        ("stamp", create_rows(stamps=corrupt)),
    ]:
        assert check_recording(write_bag(tmp_path / name, rows)) == TIMES.tolist()
        with open_recording(tmp_path / name) as recording:
            assert recording.get_span().stamp_origin == EPOCH


def test_the_bag_starts_with_its_first_message_on_any_topic(tmp_path):
    rows = [("/notes", EPOCH - 20, bags.create_string("started")), *create_rows()]
    with open_recording(write_bag(tmp_path / "bag", rows)) as recording:
        assert next(recording.read_samples()).time == 20


@pytest.mark.parametrize("corrupt", [lambda _: 0, lambda _: 77, math.floor])
def test_unusable_ring_stamps_or_recorded_times_are_replaced(tmp_path, corrupt):
    unusable = [*map(corrupt, TIMES)]
    stamps = check_recording(write_bag(tmp_path / "stamps", create_rows(stamps=unusable)))
    assert stamps[1:] == pytest.approx(TIMES[1:], abs=1e-6)
    check_recording(write_bag(tmp_path / "times", create_rows(recorded=unusable)))


def test_split_files_may_overlap_and_repeat_messages(tmp_path):
    rows = create_rows()
    stored = [*rows[:40], *rows[42:60], *rows[40:42], *rows[55:]]
    for index in range(110, -1, -11):
        stored.insert(index, ("/tof/info", EPOCH, bags.create_string(RingGeometry(1).to_json())))
    check_recording(write_split_bag(tmp_path / "bag", stored, 12))


def test_timestamped_file_names_without_metadata_are_one_bag(tmp_path):
    bag = write_split_bag(tmp_path / "bag", create_rows(), 12)
    (bag / "metadata.yaml").unlink()
    for index in range(12):
        (bag / f"bag_{index}.mcap").rename(bag / f"{index}_bag_2026_09_21-14_13_{index:02}.mcap")
    check_recording(bag, damage="metadata.yaml is missing")
    (bag / "0_bag_2026_09_22-08_00_00.mcap").touch()
    with pytest.raises(UserError, match="several bags"):
        open_recording(bag)


def test_a_malformed_first_message_does_not_determine_the_sensor_type(tmp_path):
    first = ("/tof/frames", EPOCH, bags.create_image(EPOCH, np.zeros((4, 4), "u1"), "mono8"))
    bag = write_bag(tmp_path / "bag", [first, *create_rows()[1:]])
    check_recording(bag, INDICES[1:], "1 message(s)")


def test_frames_after_a_corrupt_chunk_are_read(tmp_path):
    with BagWriter(tmp_path / "bag") as bag:
        for index, stamp in enumerate(TIMES):
            bag.write_frame(RingFrame(stamp, create_panorama(index)))
    file = get_storage_file(tmp_path / "bag")
    data = file.read_bytes()
    offset = data.index(create_panorama(40).tobytes())
    file.write_bytes(data[:offset] + bytes(2000) + data[offset + 2000 :])
    with open_recording(file) as recording:
        assert [time for time, _ in recording.read_samples()][-30:] == (
            TIMES[-30:] - EPOCH
        ).tolist()
        assert "damaged" in recording.warning


@pytest.mark.parametrize("step", [0, -3600, 1e8])
def test_a_csv_with_outliers_late_rows_and_a_step(tmp_path, step):
    frames = [
        RingFrame(stamp, create_panorama(index)) for index, stamp in enumerate(add_step(step))
    ]
    outliers = [RingFrame(stamp, create_panorama(900)) for stamp in (0, 2e9)]
    rows = [outliers[0], *frames[:9], *frames[11:30], *frames[9:11], outliers[1], *frames[29:]]
    write_ring_csv(tmp_path / "ring.csv", rows, RingGeometry(1))
    check_recording(tmp_path / "ring.csv")


@pytest.mark.parametrize("seed", range(30))
def test_frames_stored_late_or_twice_are_read_once_in_order(seed):
    rng = random.Random(seed)
    times = EPOCH + np.cumsum([rng.uniform(0.06, 0.07) for _ in INDICES])
    stored = INDICES.copy()
    for _ in range(4):
        index = rng.randrange(1, FRAME_COUNT)
        frame = stored[index] if rng.random() < 0.5 else stored.pop(index)
        stored.insert(index + rng.randrange(1, 40), frame)
    timeline = build_timeline(times[stored], times[stored], np.array(stored))
    assert list(reorder_items(stored, timeline.indices)) == INDICES
    assert timeline.times.tolist() == times.tolist()


@pytest.mark.parametrize("seed", range(30))
def test_any_times_give_a_monotonic_timeline(seed):
    rng = np.random.default_rng(seed)
    steps = rng.choice([0, 0.07, 0.07, 0.07, -0.2, 3, -3600, 1e8], (2, rng.integers(2, 60)))
    recorded, stamps = EPOCH + np.cumsum(steps, axis=1)
    timeline = build_timeline(recorded, stamps, np.arange(len(stamps)))
    assert (np.diff(timeline.times) >= 0).all()
    assert len(set(timeline.indices)) == len(timeline.indices) > 0
