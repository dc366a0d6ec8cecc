import contextlib
import random
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from scenes import render_scene
from scripted import HAND_RANGE_M, create_frames, create_labels

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.datasets import dataset
from tofgesture_ros.datasets.dataset import TakeCache
from tofgesture_ros.datasets.discovery import RecordingLoader, find_takes
from tofgesture_ros.datasets.jester import read_label_table
from tofgesture_ros.datasets.leakage import measure_leakage
from tofgesture_ros.datasets.segmentation import find_gesture_interval
from tofgesture_ros.datasets.splits import sample_takes, split_takes
from tofgesture_ros.datasets.take import Take
from tofgesture_ros.datasets.track import build_ring_track
from tofgesture_ros.recordings.labels import TakeMetadata, mirror_label, normalize_label
from tofgesture_ros.recordings.recording import Sample
from tofgesture_ros.recordings.ring_csv import write_ring_csv
from tofgesture_ros.ring.geometry import RingGeometry

KNOWN = ["stop", "come_here", "spin", "swipe_left"]
JESTER = {"train": {"7": "Swiping Left", "12": "No gesture"}, "validation": {"3": "Stop Sign"}}


def discover_takes(*paths):
    return find_takes(paths, RecordingLoader(), KNOWN)


def write_images(path):
    path.mkdir(parents=True)
    for number in range(1, 4):
        cv2.imwrite(str(path / f"{number:05}.jpg"), np.full((40, 40), number, np.uint8))


def write_clip(path, array=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, array=np.full((20, 3, 64), 0.5, "f4") if array is None else array)
    return path


@pytest.mark.parametrize(
    ("text", "label"),
    [("ComeHere", "come_here"), ("Stop Sign", "stop"), ("STOP", "stop"), ("Hi, You", "hi_you")],
)
def test_labels_are_normalized(text, label):
    assert normalize_label(text, KNOWN) == label


def test_mirroring_swaps_whole_words():
    names = ["swipe_left", "right_turn", "turn_clockwise", "upright"]
    swapped = ["swipe_right", "left_turn", "turn_counterclockwise", "upright"]
    assert [mirror_label(name) for name in names] == swapped


@pytest.mark.parametrize("layout", ["original", "qualcomm", "kaggle"])
def test_each_jester_layout_yields_the_same_takes(tmp_path, layout):
    (tmp_path / "labels").mkdir()
    for split, clips in JESTER.items():
        rows = [*clips.items(), ("999", "Thumb Up")]  # a clip that was not unpacked
        if layout == "kaggle":
            text = "video_id,label,frames\n" + "".join(f"{i},{name},37\n" for i, name in rows)
            table, root = tmp_path / f"{split.title()}.csv", tmp_path / split.title()
        else:
            text, root = "".join(f"{i};{name}\r\n" for i, name in rows), tmp_path / "20bn-jester-v1"
            prefix = "jester-v1-" if layout == "original" else "labels/"
            table = tmp_path / f"{prefix}{split}.csv"
            (tmp_path / f"{prefix}test.csv").write_text("55\n56\n")
        table.write_text(text)
        for name in clips:
            write_images(root / name)
    assert {(take.path.name, take.label, take.split) for take in discover_takes(tmp_path)} == {
        ("7", "swipe_left", "train"),
        ("12", "none", "train"),
        ("3", "stop", "validation"),
    }


def test_each_jester_table_dialect_yields_the_same_labels(tmp_path):
    rng, table = random.Random(0), tmp_path / "train.csv"
    for _ in range(100):
        mark, quote = rng.choice(";,\t"), rng.choice(["", '"'])
        rows = [("7", "Swiping Left"), ("12", "NO GESTURE"), ("8", "stop sign")]
        if rng.random() < 0.5:
            rows = [("Video ID", "Label"), *rows]
            rows = [row[::-1] for row in rows] if rng.random() < 0.5 else rows
        lines = [mark.join(f"{quote}{cell}{quote}" for cell in row) for row in rows]
        lines.insert(rng.randrange(4), rng.choice(["", mark]))
        title = ["My clips"] * rng.randrange(2)
        text = rng.choice(["\n", "\r\n"]).join(title + lines)
        table.write_text(text, encoding=rng.choice(["utf-8", "utf-8-sig"]))
        assert dict(read_label_table(table, KNOWN)) == {
            "7": "swipe_left",
            "12": "none",
            "8": "stop",
        }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1;Stop Sign\n2\n", "line 2: clip 2 has no label"),
        ("1;Stop Sign\n1;No gesture\n", "line 2: clip 1 is also labelled stop"),
        ("1;Stop Sign\n../2;Stop Sign\n", "line 2: '../2' is not a clip's number"),
        ("", "labels no clips"),
    ],
)
def test_an_invalid_jester_table_is_reported_by_line(tmp_path, text, message):
    (table := tmp_path / "train.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        list(read_label_table(table, KNOWN))


def test_directory_names_define_labels_and_splits(tmp_path):
    for name in ("train/Thumbs Up/a", "train/negatives/b", "val/Thumbs Up/c"):
        write_images(tmp_path / name)
    (tmp_path / "train/README.md").touch()
    (tmp_path / "train/.unfinished-1").mkdir()
    assert [(take.label, take.split) for take in discover_takes(tmp_path, tmp_path)] == [
        ("thumbs_up", "train"),
        ("none", "train"),
        ("thumbs_up", "validation"),
    ]


def test_a_gesture_is_segmented_in_an_untrimmed_take_or_a_wide_label(tmp_path):
    (tmp_path / "wave").mkdir()
    for name in ("wave/untrimmed.csv", "timed.csv"):
        write_ring_csv(tmp_path / name, create_frames(["wave"], sensors=3), RingGeometry(3))
    (tmp_path / "timed.labels.csv").write_text("start,end,label\n0.2,2.5,Wave\n")
    takes, [expected] = discover_takes(tmp_path), create_labels(["wave"])
    assert len(takes) == 2
    for take in takes:
        [(label, interval)] = TakeCache(RecordingLoader()).load(take).gestures
        assert label == "wave"
        assert interval.start == pytest.approx(expected.start, abs=0.1)
        assert interval.end == pytest.approx(expected.end, abs=0.1)
        assert np.linalg.norm(interval.hand) == pytest.approx(HAND_RANGE_M, abs=0.05)


def test_most_simulated_gestures_are_segmented():
    correct_count = 0
    for seed in range(8):
        recording = render_scene(("spin",), seed=seed)
        samples = (Sample(frame.stamp, frame) for frame in recording.frames())
        interval = find_gesture_interval(build_ring_track(samples, RingGeometry()))
        mark = recording.gestures[0].mark
        if interval:
            errors = interval.start - mark.start, interval.end - mark.end
            correct_count += max(map(abs, errors)) < 0.8
    assert correct_count >= 6


def test_author_clips_are_labelled_by_file_name(tmp_path):
    write_clip(tmp_path / "comehere_12.npz")
    [take] = discover_takes(tmp_path)
    loaded = TakeCache(RecordingLoader()).load(take)
    assert (take.label, loaded.track.geometry.sensors) == ("come_here", 3)
    assert (loaded.track.frames[:, :-1] == 2).all()
    assert not loaded.gestures and len(loaded.undetected_gestures) == 1


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{}], object), "damaged or is not a ring clip"),
        (np.zeros((5, 63), "f4"), r"shape \(5, 63\)"),
        (np.full((5, 1, 64), 900.0), "divide millimetres"),
    ],
)
def test_an_invalid_clip_array_is_rejected(tmp_path, array, message):
    with pytest.raises(UserError, match=message):
        discover_takes(write_clip(tmp_path / "stop_1.npz", array))


def test_a_corrupt_clip_is_rejected_or_read_unchanged(tmp_path):
    rng, path = (
        random.Random(0),
        write_clip(tmp_path / "stop_1.npz", np.full((2, 1, 64), 0.5, "f4")),
    )
    original, error_count = path.read_bytes(), 0
    for _ in range(300):
        data = bytearray(original[: rng.choice([len(original), rng.randrange(1, len(original))])])
        data[rng.randrange(len(data))] = rng.randrange(256)
        path.write_bytes(data)
        error_count += 1
        with contextlib.suppress(UserError):
            assert (
                TakeCache(RecordingLoader()).load(*discover_takes(path)).track.frames[:, :-1] == 2
            ).all()
            error_count -= 1
    assert error_count > 200


def test_unlabelled_mixed_and_ambiguous_takes_are_rejected(tmp_path):
    write_images(tmp_path / "a/clip")
    with pytest.raises(UserError, match="has no labels"):
        discover_takes(tmp_path / "a")
    write_clip(tmp_path / "b/stop_1.npz")
    with pytest.raises(UserError, match=r"from a ring and .* from a camera"):
        discover_takes(tmp_path)
    shutil.move(tmp_path / "a", tmp_path / "b")
    with pytest.raises(UserError, match="could be a 'b' or a 'a'"):
        discover_takes(tmp_path)


@pytest.mark.parametrize("text", ["", "[]", '{"version": 1}', '{"version": 1, "person": 3}'])
def test_damaged_take_metadata_is_rejected(text):
    with pytest.raises(UserError, match="damaged"):
        TakeMetadata.from_json(text)


def create_takes(people, repeat_count=6):
    return [
        Take(Path(f"{person}{label}{n}"), "ring", label, person=person)
        for person in people
        for label in ("wave", "stop", "none")
        for n in range(repeat_count)
    ]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("people", ["a", "ab", "abcde"])
def test_splits_share_no_take_and_if_possible_no_person(people, seed):
    takes = create_takes(people)
    parts = split_takes(takes, seed).takes.values()
    assert sorted(take.path for part in parts for take in part) == sorted(t.path for t in takes)
    assert all({take.label for take in part} == {"wave", "stop", "none"} for part in parts)
    appearances = sum(len({take.person for take in part}) for part in parts)
    assert (appearances == len(people)) == (len(people) > 2)


def test_too_few_takes_cannot_be_split():
    with pytest.raises(UserError, match="wave is in only 2 recording"):
        split_takes(create_takes("a", repeat_count=2), 0)


def test_sampling_keeps_rare_labels():
    takes = [Take(Path(str(n)), "ring", "rare" if n < 3 else "none") for n in range(500)]
    assert [take.label for take in sample_takes(takes, 10, 0)].count("rare") == 3


@pytest.mark.parametrize("has_leakage", [True, False])
def test_a_background_that_predicts_the_label_is_leakage(tmp_path, has_leakage):
    rng = np.random.default_rng(0)
    rooms = rng.uniform(0.1, 0.9, (3, 3, 64))
    for class_index, label in enumerate(["stop", "spin", "comehere"]):
        for n in range(12):
            room = rooms[class_index if has_leakage else n % 3]
            write_clip(tmp_path / f"{label}_{n}.npz", room + rng.normal(0, 0.005, (8, 3, 64)))
    assert (
        measure_leakage(discover_takes(tmp_path), TakeCache(RecordingLoader())).is_significant
        == has_leakage
    )


def test_the_cache_evicts_the_least_recently_used_take(tmp_path, monkeypatch):
    takes = discover_takes(*(write_clip(tmp_path / f"stop_{n}.npz") for n in range(6)))
    cache = TakeCache(RecordingLoader())
    loaded = [cache.load(takes[0])]
    monkeypatch.setattr(dataset, "MAX_CACHE_BYTES", 2 * loaded[0].track.frames.nbytes)
    loaded += map(cache.load, takes[1:])
    assert cache.load(takes[-2]) is loaded[-2]
    assert cache.load(takes[0]) is not loaded[0]
