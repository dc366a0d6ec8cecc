import json
import re
import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest
import scripted
from processes import COMMAND, ROOT, build_node_command, run_command, start_process
from rcl_interfaces.srv import GetParameters
from scripted import SCRIPT
from std_msgs.msg import String

from tofgesture_ros.recordings.ring_csv import write_ring_csv
from tofgesture_ros.ring.geometry import RingGeometry


@pytest.fixture
def recording(tmp_path):
    write_ring_csv(tmp_path / "script.csv", scripted.create_frames(), RingGeometry())
    return tmp_path / "script.csv"


def test_detect_lists_a_files_gestures_and_reports_the_bad_file(recording):
    result = run_command(
        "detect", "absent.csv", recording, "--model", scripted.get_model_path(), "--json"
    )
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(e["label"], e["file"]) for e in events] == [(n, str(recording)) for n in SCRIPT]
    assert result.returncode == 2
    assert "error: absent.csv does not exist" in result.stderr


def test_running_needs_no_torch(recording):
    program = (
        "import sys; from tofgesture_ros.cli import main;"
        "import tofgesture_ros.ros.recognizer, tofgesture_ros.ros.simulator;"
        f"assert main(['detect', {str(recording)!r}]) == 0; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


def test_the_ring_nodes_import_neither_opencv_nor_the_cli():
    program = (
        "import sys; from tofgesture_ros.ros.entry_points import load_node_class;"
        "list(map(load_node_class, ['driver', 'recognizer', 'arbiter', 'controller']));"
        "found = {'cv2', 'scipy', 'rosbags', 'tofgesture_ros.cli'} & set(sys.modules);"
        "assert not found, found"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


def test_the_demo_delivers_each_event_once_and_reports_whether_all_arrived():
    """Which gestures the shipped weights find in one scene is for the rate tests to check."""
    result = run_command("demo")
    shown = re.findall(r" s  /demo_\d+/gesture  (\w+)", result.stdout)
    received = re.split(r"gesture: |received ", result.stdout)[-1].strip(".\n").split(", ")
    assert sorted(received) == sorted(shown), result.stdout + result.stderr
    assert "status: ready" in result.stdout  # which needs frames from both sensors
    is_complete = sorted(received) == sorted([*SCRIPT, "swipe_left", "swipe_up"])
    assert result.returncode == (0 if is_complete else 1)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_run_ends_cleanly(graph, stop):
    heartbeats = graph.collect_messages(String, "gesture/status")
    with start_process([*COMMAND, "run", "sim:=true", f"namespace:={graph.namespace}"]) as process:
        graph.wait_until(lambda: heartbeats and json.loads(heartbeats[-1].data)["ready"])
        values = graph.call_service(
            GetParameters, "driver/get_parameters", names=["sensors"]
        ).values
        assert values[0].integer_value == 10
        process.send_signal(stop)
        output = process.communicate(timeout=20)[0]
    assert process.returncode == 0, output
    assert "Traceback" not in output


@pytest.mark.parametrize(
    ("node", "parameter", "message"),
    [
        ("driver", "sensors:=11", "sensors must be from 1 to 10, not 11"),
        ("recognizer", "model:=setup.py", "not a tofgesture model"),
        ("arbiter", "max_range:=0.5", "did you mean max_range_m"),
        ("arbiter", "max_range_m:=far", "max_range_m must be a number"),
    ],
)
def test_a_node_refuses_a_bad_parameter_in_one_line(node, parameter, message):
    with start_process(build_node_command(node, "-p", parameter)) as process:
        (line,) = process.communicate(timeout=30)[0].splitlines()
    assert message in line
    assert process.returncode == 2


@pytest.mark.parametrize("node", ["camera", "camera_simulator"])
def test_a_standalone_node_keeps_images_that_are_not_live_out_of_the_root(graph, tmp_path, node):
    cv2.imwrite(str(tmp_path / "1.png"), np.zeros((48, 64), np.uint8))
    topic = {"camera": "/replay/camera/gesture", "camera_simulator": "/sim/camera/image_raw"}[node]
    argv = ["-p", f"source:={tmp_path}"] if node == "camera" else []
    with start_process(build_node_command(node, *argv)):
        assert graph.wait_until(lambda: graph.probe.count_publishers(topic)) == 1
