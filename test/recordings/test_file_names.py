import os
import shutil

import bags
import cv2
import numpy as np
import pytest

from tofgesture_ros.recordings.bags.writer import BagWriter
from tofgesture_ros.recordings.frames import read_frames
from tofgesture_ros.recordings.ring_csv import write_ring_csv
from tofgesture_ros.ring.frame import RingFrame
from tofgesture_ros.ring.geometry import RingGeometry

NAME = os.fsdecode(b"caf\xe9")
FRAMES = [RingFrame(bags.EPOCH + index / 15, np.ones((8, 8), "f")) for index in range(3)]


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
def test_a_bag_is_written_and_read_under_a_name_that_is_not_utf8(tmp_path, storage):
    with BagWriter(tmp_path / NAME / NAME, storage) as bag:
        for frame in FRAMES:
            bag.write_frame(frame)
    assert len(list(read_frames(bag.path))) == 3


def test_files_are_read_under_names_that_are_not_utf8(tmp_path):
    image = np.zeros((48, 64, 3), np.uint8)
    writer = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 9, (64, 48))
    (directory := tmp_path / NAME).mkdir()
    for index in range(3):
        writer.write(image)
        (directory / f"{NAME}{index}.png").write_bytes(cv2.imencode(".png", image)[1])
    writer.release()
    video, table = directory / f"{NAME}.avi", directory / f"{NAME}.csv"
    shutil.move(tmp_path / "a.avi", video)
    write_ring_csv(table, FRAMES, RingGeometry(1))
    assert [len(list(read_frames(path))) for path in (directory, video, table)] == [3, 3, 3]
