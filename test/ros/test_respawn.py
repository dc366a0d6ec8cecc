import os
import re
import signal
import threading
import time

import scripted
from processes import start_process
from ros.streams import stream_panoramas
from sensor_msgs.msg import Image

from tofgesture_ros.core.stamps import get_stamp


def test_launch_restarts_a_killed_node_and_fails_when_one_refuses(ros2_launch, graph, tmp_path):
    frames, lines = graph.collect_messages(Image, "tof/frames"), []
    model = scripted.write_model(tmp_path / "ring.onnx")
    argv = [f"port:={tmp_path}/port", "sensors:=3", f"ring_model:={model}"]

    def find_pids(node):
        return re.findall(rf"\[{node}-\d+\]: process started with pid \[(\d+)\]", "".join(lines))

    with (
        stream_panoramas(tmp_path / "port", scripted.create_panoramas([], 3)),
        start_process([*ros2_launch, *argv, f"namespace:={graph.namespace}"]) as launch,
    ):
        (reader := threading.Thread(target=lambda: any(map(lines.append, launch.stdout)))).start()
        graph.wait_until(lambda: frames and find_pids("recognizer"), timeout=90)
        os.kill(int(find_pids("driver")[0]), signal.SIGKILL)
        killed = time.time()
        graph.wait_until(lambda: get_stamp(frames[-1]) > killed + 0.5, timeout=60)
        (tmp_path / "ring.onnx").unlink()
        os.kill(int(find_pids("recognizer")[0]), signal.SIGKILL)
        assert launch.wait(60) == 1
        reader.join()
    assert len(find_pids("recognizer")) == len(find_pids("driver")) == 2
    assert "recognizer exited with the error above" in "".join(lines)
    assert "Traceback" not in "".join(lines)
