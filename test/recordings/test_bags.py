import contextlib
import random
import shutil
import sqlite3
import struct
import tempfile
import tracemalloc
from types import SimpleNamespace

import bags
import cv2
import lz4.frame
import numpy as np
import pytest
from bags import (
    EPOCH,
    get_storage_file,
    truncate_file,
    write_bag,
    write_split_bag,
)
from scripted import SCRIPT, create_frames, get_model_path

from tofgesture_ros.camera.frame import CameraFrame
from tofgesture_ros.core.errors import UserError
from tofgesture_ros.events.event import Event
from tofgesture_ros.events.latch import SourceStatus
from tofgesture_ros.pipeline import Pipeline
from tofgesture_ros.recordings.bags import storage as storage_module
from tofgesture_ros.recordings.bags.reader import TopicChoice
from tofgesture_ros.recordings.bags.storage import IMAGE, load_typestore
from tofgesture_ros.recordings.bags.writer import BagWriter
from tofgesture_ros.recordings.frames import open_recording, read_frames
from tofgesture_ros.recordings.labels import Label
from tofgesture_ros.ring.frame import RingFrame
from tofgesture_ros.ring.geometry import RingGeometry

FORMATS = [
    ("mcap", "none"),
    ("mcap", "storage"),
    ("mcap", "message"),
    ("mcap", "file"),
    ("sqlite3", "none"),
    ("sqlite3", "message"),
    ("sqlite3", "file"),
]
GREY = np.full((48, 64), 90, np.uint8)


FRAMES = create_frames(start=EPOCH, pause_frames=45)


def create_rows(topic="/tof/frames"):
    return bags.create_ring_rows(topic, frames=FRAMES)


def read_bag(path, **choice):
    """Return the samples' items and the damage."""
    with open_recording(path, topics=TopicChoice(**choice)) as recording:
        return [item for _, item in recording.read_samples()], "; ".join(recording.damage)


def check_prefix(frames):
    """Assert that `frames` are a prefix of `FRAMES`, and return the fraction that they cover."""
    expected = FRAMES[: len(frames)]
    np.testing.assert_array_equal([f.panorama for f in frames], [f.panorama for f in expected])
    stamps = [[frame.stamp - EPOCH for frame in part] for part in (frames, expected)]
    np.testing.assert_allclose(*stamps, atol=1e-6)
    return len(frames) / len(FRAMES)


def detect_events(items, camera=None):
    pipeline = Pipeline({"recognizer": {"model": get_model_path()}})
    pipeline.camera = camera
    return [event for item in items for event in pipeline.step(item)]


@pytest.mark.parametrize(("storage", "compression"), FORMATS)
def test_every_format_is_read_from_a_directory_or_a_storage_file(tmp_path, storage, compression):
    bag = write_bag(tmp_path / "bag", create_rows(), storage, compression)
    special_path = shutil.copytree(bag, tmp_path / "shift #1 100% ?ü")
    for path in (bag, get_storage_file(bag), bag / "metadata.yaml", special_path):
        frames, damage = read_bag(path)
        assert (check_prefix(frames), damage) == (1, "")


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
def test_split_files_are_read_in_numeric_order(tmp_path, storage):
    frames, damage = read_bag(write_split_bag(tmp_path / "bag", create_rows(), 12, storage))
    assert (check_prefix(frames), damage) == (1, "")


def test_a_humble_bag_without_type_definitions_is_read(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "humble.db3")) as database, database:
        database.executescript(
            "CREATE TABLE schema(schema_version, ros_distro);"
            "INSERT INTO schema VALUES(3, 'humble');"
            "CREATE TABLE topics(id INTEGER PRIMARY KEY, name, type, serialization_format,"
            "offered_qos_profiles);"
            f"INSERT INTO topics VALUES(1, '/tof/frames', '{IMAGE}', 'cdr', '');"
            "CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id, timestamp, data);"
        )
        insert_rows(database, create_rows())
    frames, damage = read_bag(tmp_path / "humble.db3")
    assert (check_prefix(frames), damage) == (1, "")


def insert_rows(database, rows):
    values = [(round(t * 1e9), bytes(load_typestore().serialize_cdr(m, IMAGE))) for _, t, m in rows]
    database.executemany("INSERT INTO messages VALUES(NULL, 1, ?, ?)", values)


@pytest.mark.parametrize("chunked", [False, True])
def test_an_unindexed_unsorted_mcap_is_read(tmp_path, chunked):
    def pack_record(opcode, *parts):
        body = b"".join(parts)
        return struct.pack("<BQ", opcode, len(body)) + body

    def pack_string(value):
        return struct.pack("<I", len(value)) + value.encode()

    body = pack_record(3, b"\1\0", pack_string(IMAGE), pack_string("ros2msg"), pack_string(""))
    body += pack_record(
        4, b"\1\0\1\0", pack_string("/tof/frames"), pack_string("cdr"), pack_string("")
    )
    for index, (_, seconds, message) in enumerate(create_rows()):
        head = struct.pack("<HIQQ", 1, 0, round((seconds - 0.1 * (index == 5)) * 1e9), 0)
        body += pack_record(5, head, load_typestore().serialize_cdr(message, IMAGE))
    if chunked:
        compressed = lz4.frame.compress(body)
        head = struct.pack("<QQQI", 0, 2**62, len(body), 0)
        body = pack_record(
            6, head, pack_string("lz4"), struct.pack("<Q", len(compressed)), compressed
        )
    magic = b"\x89MCAP0\r\n"
    content = (
        magic
        + pack_record(1, pack_string("ros2"), pack_string(""))
        + body
        + pack_record(2, bytes(20))
        + magic
    )
    (tmp_path / "fast.mcap").write_bytes(content)
    frames, damage = read_bag(tmp_path / "fast.mcap")
    assert (check_prefix(frames), damage) == (1, "")


@pytest.mark.parametrize(("storage", "compression"), FORMATS)
def test_a_truncated_file_yields_its_prefix_and_reports_damage(tmp_path, storage, compression):
    bag = write_bag(tmp_path / "bag", create_rows(), storage, compression)
    truncate_file(get_storage_file(bag), 0.8)
    for path in (bag, get_storage_file(bag)):
        frames, damage = read_bag(path)
        assert 0.4 < check_prefix(frames) < 0.9
        assert "cut off" in damage
    with pytest.raises(UserError, match="incomplete"):
        list(read_frames(bag))


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
def test_truncation_at_any_offset_is_reported_and_yields_no_wrong_frame(tmp_path, storage):
    file = get_storage_file(write_bag(tmp_path / "bag", create_rows()[:30], storage))
    data, rng, outcomes = file.read_bytes(), random.Random(0), set()
    for size in [0, len(data) - 1, *(rng.randrange(len(data)) for _ in range(40))]:
        file.write_bytes(data[:size])
        try:
            frames, damage = read_bag(file)
        except UserError as error:
            outcomes.add("refused")
            assert "no readable messages" in str(error)
        else:
            outcomes.add("read")
            assert check_prefix(frames) > 0
            assert "cut off" in damage
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
def test_corrupt_bytes_raise_only_user_errors(tmp_path, storage):
    small = [
        (t, s, bags.create_image(s, np.ones((8, 8), "f"), "32FC1"))
        for t, s, _ in create_rows()[:20]
    ]
    file = get_storage_file(write_bag(tmp_path / "bag", small, storage))
    data, rng, detected_count = file.read_bytes(), random.Random(1), 0
    for _ in range(60):
        offset = rng.randrange(len(data))
        file.write_bytes(data[:offset] + rng.randbytes(64) + data[offset + 64 :])
        try:
            detected_count += bool(read_bag(file)[1])
        except UserError:
            detected_count += 1
    assert detected_count


@pytest.mark.parametrize("content", [None, "", "rosbag2_bagfile_information: [", "- 1"])
def test_unusable_metadata_is_reported_and_the_files_are_read(tmp_path, content):
    metadata = write_split_bag(tmp_path / "bag", create_rows(), 3) / "metadata.yaml"
    metadata.unlink() if content is None else metadata.write_text(content)
    frames, damage = read_bag(tmp_path / "bag")
    assert check_prefix(frames) == 1
    assert "metadata.yaml is missing or damaged" in damage


def test_a_missing_first_file_does_not_shift_the_timeline(tmp_path):
    (write_split_bag(tmp_path / "bag", create_rows(), 3) / "bag_0.mcap").unlink()
    with open_recording(tmp_path / "bag") as recording:
        time, frame = next(recording.read_samples())
        assert recording.damage == ["bag_0.mcap is missing"]
    assert time == pytest.approx(frame.stamp - EPOCH, abs=1e-3)
    assert time > 3


def test_a_message_count_below_the_metadata_is_damage(tmp_path):
    bag = write_bag(tmp_path / "bag", create_rows()[:20])
    shutil.copy(
        get_storage_file(write_bag(tmp_path / "less", create_rows()[:15])),
        get_storage_file(bag),
    )
    assert "15 of the 20 messages" in read_bag(bag)[1]


def test_a_write_ahead_log_is_read_without_modifying_the_bag(tmp_path):
    file = get_storage_file(write_bag(tmp_path / "bag", create_rows()[:10], "sqlite3"))
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA journal_mode=WAL")
        insert_rows(database, create_rows()[10:])
        database.commit()
        killed = shutil.copytree(tmp_path / "bag", tmp_path / "killed")
    before = {path: path.read_bytes() for path in killed.iterdir()}
    frames, damage = read_bag(killed / file.name)
    assert (check_prefix(frames), bool(damage)) == (1, True)
    assert before == {path: path.read_bytes() for path in killed.iterdir()}


def test_an_undecodable_message_is_skipped_and_counted_once(tmp_path):
    rows = create_rows()[:20]
    rows[4] = (*rows[4][:2], b"\0\1\0\0junk")
    rows[15] = (*rows[15][:2], bags.create_image(1, GREY, "mono8"))
    frames, damage = read_bag(write_bag(tmp_path / "bag", rows))
    assert (len(frames), damage) == (18, "2 message(s) cannot be decoded")


def test_a_single_candidate_topic_is_selected_and_several_are_listed(tmp_path):
    rows = [
        *create_rows("/left/depth")[:3],
        *create_rows("/right/depth")[:2],
        ("/cam/depth", EPOCH, bags.create_image(EPOCH, GREY.astype("f"), "32FC1")),
        (
            "/cam/depth/compressed",
            EPOCH,
            bags.create_compressed_image(EPOCH, b"x", "16UC1; compressedDepth"),
        ),
        ("/camera/debug_image", EPOCH, bags.create_image(EPOCH, GREY, "mono8")),
        ("/cam/colour", EPOCH, bags.create_image(EPOCH, np.dstack([GREY] * 3), "rgb8")),
    ]
    bag = write_bag(tmp_path / "bag", rows)
    with pytest.raises(UserError, match="/left/depth, /right/depth; choose with --ring-topic"):
        read_bag(bag)
    with pytest.raises(UserError, match="no ring topic /cam/depth; choose one of: /left/depth"):
        read_bag(bag, ring="/cam/depth")
    types = [type(frame) for frame in read_bag(bag, ring="right/depth")[0]]
    assert (types.count(RingFrame), types.count(CameraFrame)) == (2, 1)
    assert len(read_bag(bag, ring="/left/depth", camera="off")[0]) == 3


def test_unusable_bags_are_rejected_and_leave_no_temporary_files(tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    (tmp_path / "old.bag").touch()
    (mixed := tmp_path / "mixed").mkdir()
    for name in ("monday.mcap", "tuesday.mcap", "../junk.db3"):
        (mixed / name).write_text("not a bag")
    unstamped = [
        ("/tof/frames", 0, bags.create_image(0, GREY[:8].astype("f") + n, "32FC1"))
        for n in range(9)
    ]
    newer = [("/tof/info", EPOCH, bags.create_string('{"version": 99}')), *create_rows()[:2]]
    for path, message in [
        (write_bag(tmp_path / "empty", []), "it is empty"),
        (
            write_bag(tmp_path / "chat", [("/chat", 1, bags.create_string("hi"))]),
            r"no ring frames .*\(/chat\)",
        ),
        (write_bag(tmp_path / "unstamped", unstamped), "all have one recorded time"),
        (write_bag(tmp_path / "newer", newer), "upgrade tofgesture"),
        (
            write_bag(
                tmp_path / "h264", [("/v", 1, bags.create_compressed_image(1, b"x", "h264"))]
            ),
            "JPEG or PNG",
        ),
        (tmp_path / "junk.db3", "no readable messages"),
        (tmp_path / "old.bag", "ROS 1"),
        (mixed, "several bags"),
    ]:
        with pytest.raises(UserError, match=message):
            read_bag(path)
    assert list(temporary.iterdir()) == []


def test_the_ring_geometry_is_yielded_first_and_once(tmp_path):
    geometry = RingGeometry(bearings_deg=tuple(range(-180, 180, 36)))
    info = [
        ("/arm/tof/info", EPOCH + late, bags.create_string(geometry.to_json())) for late in (1, 2)
    ]
    items = read_bag(write_bag(tmp_path / "bag", create_rows("/arm/tof/frames") + info))[0]
    assert items[0] == geometry
    assert check_prefix(items[1:]) == 1
    rotated, plain = (detect_events(stream)[0] for stream in (items, items[1:]))
    assert abs(rotated.bearing - plain.bearing) == pytest.approx(np.pi, abs=0.01)


@pytest.mark.parametrize("compressed", [False, True])
def test_ring_and_camera_share_one_arbiter_despite_different_clocks(tmp_path, compressed):
    def detect_labels(name, swipe_time):
        """The camera's stamps count from 50, and it reports a swipe at `swipe_time`."""
        rows, swipe_stamp = create_rows(), 50 + round(swipe_time * 8) / 8
        for index in range(len(FRAMES) // 2):
            message = bags.create_image(stamp := 50 + index / 8, GREY + index, "mono8")
            if compressed:
                data = cv2.imencode(".png", GREY + index)[1].tobytes()
                message = bags.create_compressed_image(stamp, data)
            rows.append(("/image", EPOCH + index / 8, message))
        swipe = Event(bags.SWIPE, True, 1, "camera", swipe_stamp, swipe_stamp - 0.1)
        camera = SimpleNamespace(
            is_frame_due=lambda _: True,
            step=lambda frame: [swipe] * (frame.stamp == swipe_stamp),
            status=SourceStatus(0, uptime_s=60),
        )
        bag = write_bag(tmp_path / name, sorted(rows, key=lambda row: row[1]))
        return [event.label for event in detect_events(read_bag(bag)[0], camera)]

    stop_time = detect_events(FRAMES)[-1].stamp - EPOCH
    assert detect_labels("before", stop_time - 1) == [*SCRIPT[:2], bags.SWIPE, "stop"]
    assert detect_labels("after", stop_time + 0.4) == SCRIPT


def test_memory_does_not_grow_with_the_bag(tmp_path):
    def measure_peak_bytes(count):
        with BagWriter(tmp_path / f"bag_{count}") as bag:
            for index in range(count):
                bag.write_frame(RingFrame(index / 15, FRAMES[0].panorama))
        tracemalloc.start()
        assert sum(1 for _ in read_frames(bag.path)) == count
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert (
        measure_peak_bytes(3000) - measure_peak_bytes(300) < 0.05 * 2700 * FRAMES[0].panorama.nbytes
    )


def test_a_writer_keeps_its_frames_when_interrupted_or_killed(tmp_path):
    with pytest.raises(KeyboardInterrupt), BagWriter(tmp_path / "bag") as bag:
        for frame in FRAMES:
            bag.write_frame(frame)
        shutil.copytree(tmp_path / "bag", tmp_path / "killed")
        raise KeyboardInterrupt
    frames, damage = read_bag(tmp_path / "bag")
    assert (check_prefix(frames), damage) == (1, "")
    frames, damage = read_bag(tmp_path / "killed")
    assert (1 - check_prefix(frames)) * len(FRAMES) / 15 <= 5
    assert damage
    with pytest.raises(UserError, match="exists already"):
        BagWriter(tmp_path / "bag")


def write_labelled_bag(path):
    """Write `FRAMES` with a label after every 40, so that the labels are in several chunks."""
    labels = [Label(frame.stamp, frame.stamp + 1, "stop") for frame in FRAMES[::40]]
    with BagWriter(path) as bag:
        for index, frame in enumerate(FRAMES):
            bag.write_frame(frame)
            if index % 40 == 0:
                bag.write_label(labels[index // 40])
    return labels


def test_labels_are_read_through_the_mcap_index(tmp_path, monkeypatch):
    """Fails if rosbags changes its API, which the fallback to a scan would otherwise hide."""
    expected = write_labelled_bag(tmp_path / "bag")
    monkeypatch.delattr(storage_module.StorageFile, "_scan_mcap")
    with open_recording(tmp_path / "bag") as recording:
        assert recording.read_stored_labels() == ("/gesture/labels", expected)


def test_a_failure_of_rosbags_is_not_reported_as_damage(tmp_path, monkeypatch):
    expected = write_labelled_bag(tmp_path / "bag")
    monkeypatch.delattr(storage_module.Reader, "connections")
    with open_recording(tmp_path / "bag") as recording:
        assert recording.read_stored_labels()[1] == expected
        assert check_prefix([frame for _, frame in recording.read_samples()]) == 1
        assert not recording.damage


def test_labels_after_a_corrupt_chunk_are_read(tmp_path):
    expected = write_labelled_bag(tmp_path / "bag")
    data = (file := get_storage_file(tmp_path / "bag")).read_bytes()
    offset = data.index(FRAMES[60].panorama.tobytes())
    file.write_bytes(data[:offset] + b"\xff" * 4000 + data[offset + 4000 :])
    with open_recording(file) as recording:
        assert recording.read_stored_labels()[1] == [*expected[:2], *expected[3:]]
        assert recording.damage


def test_rows_lost_from_a_database_page_are_damage(tmp_path):
    rows = bags.create_ring_rows(frames=create_frames(start=EPOCH, sensors=1)[:5])
    file = get_storage_file(write_bag(tmp_path / "bag", rows, "sqlite3"))
    data = bytearray(file.read_bytes())
    page_offset = data.index(rows[0][2].data.tobytes()) // 4096 * 4096
    data[page_offset + 4] -= 1  # the low byte of the page's cell count
    file.write_bytes(data)
    frames, damage = read_bag(file)
    assert (len(frames), damage) == (4, "bag.db3 is cut off or damaged")
