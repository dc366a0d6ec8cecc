"""The driver as a node and as a process. test/bridge has the faults on the wire, one by one."""

import json
import signal
import sys
import time

import numpy as np
import pytest
import scripted
from diagnostic_msgs.msg import DiagnosticArray
from processes import build_node_command, start_process
from ros.streams import stream_panoramas
from sensor_msgs.msg import Image
from std_msgs.msg import String

from tofgesture_ros.bridge.link import open_serial
from tofgesture_ros.bridge.protocol import encode_feedback
from tofgesture_ros.bridge.reader import RingReader
from tofgesture_ros.bridge.sensor import Reading
from tofgesture_ros.core.stamps import get_stamp
from tofgesture_ros.ring.frame import RingFrame
from tofgesture_ros.ring.geometry import RingGeometry
from tofgesture_ros.ros.arbiter import ArbiterNode
from tofgesture_ros.ros.driver import DriverNode
from tofgesture_ros.ros.qos import SENSOR_OUT
from tofgesture_ros.ros.recognizer import RecognizerNode
from tofgesture_ros.simulation.bridge import build_readings

RING, IDLE = RingGeometry(3), scripted.create_panoramas([], 3)


def start_ring(graph, port, namespace=None):
    graph.start_node(ArbiterNode, namespace)
    graph.start_node(RecognizerNode, namespace, model=scripted.get_model_path())
    return graph.start_node(DriverNode, namespace, port=str(port), sensors=3)


def test_two_rings_in_two_namespaces_keep_their_frames_gestures_and_leds_apart(graph, tmp_path):
    details = {
        side: graph.collect_messages(String, f"{side}/gesture/details")
        for side in ("left", "right")
    }
    frames = graph.collect_messages(Image, "right/tof/frames")
    for side in details:
        start_ring(graph, tmp_path / side, f"{graph.namespace}/{side}")
    with (
        stream_panoramas(tmp_path / "left", scripted.create_panoramas(["stop"], 3)) as left,
        stream_panoramas(tmp_path / "right", [np.full((8, 24), 2.5)]) as right,
    ):
        event = json.loads(graph.wait_until(lambda: frames and details["left"])[0].data)
        facing = int(np.abs(RING.bearings - event["bearing"]).argmin())
        assert left.read(30).startswith(encode_feedback(facing, "stop"))
        assert (right.read(0), details["right"]) == (b"", [])
    panoramas = np.array([RingFrame.from_message(frame).panorama for frame in frames[:]])
    assert np.nanmin(panoramas) == 2.5


def test_diagnostics_name_a_frozen_sensor_and_the_heartbeat_shows_its_bearing(graph, tmp_path):
    heartbeats = graph.collect_messages(String, "gesture/status")
    reports = graph.collect_messages(DiagnosticArray, "/diagnostics")
    frozen = build_readings(RING, IDLE[0], 0, 0)[1]

    def freeze_sensor(frame_set):
        return [
            Reading(*frozen[:3], *reading[3:]) if reading.sensor == 1 else reading
            for reading in frame_set
        ]

    def get_states():
        return {(s.name, s.message.partition(":")[0]) for r in reports[:] for s in r.status}

    start_ring(graph, tmp_path / "port")
    with stream_panoramas(tmp_path / "port", IDLE, freeze_sensor):
        graph.wait_until(lambda: (f"{graph.namespace}/driver: sensor 1", "frozen") in get_states())
        graph.wait_until(lambda: heartbeats and len(json.loads(heartbeats[-1].data)["blind"]) == 1)
    heartbeat = [b for b in (json.loads(m.data) for m in heartbeats[:]) if len(b["blind"]) == 1][-1]
    assert (heartbeat["ready"], heartbeat["blind"]) == (True, pytest.approx([np.radians(36)]))


def test_frames_follow_a_replug_and_the_life_cycle_on_ros_time(graph, tmp_path):
    frames, start_time = graph.collect_messages(Image, "tof/frames"), time.time()
    driver = graph.start_node(DriverNode, port=str(tmp_path / "port"), sensors=3)

    def wait_for_new_frame():
        now = time.time()
        graph.wait_until(lambda: frames and get_stamp(frames[-1]) > now)

    with stream_panoramas(tmp_path / "port", IDLE):
        wait_for_new_frame()
    with stream_panoramas(tmp_path / "port", IDLE) as port:
        wait_for_new_frame()
        driver.trigger_deactivate()
        open_serial(port.path, 9600).close()  # raises while the driver has the port
        driver.trigger_activate()
        wait_for_new_frame()
    stamps = [start_time, *map(get_stamp, frames[:]), time.time()]
    assert stamps == sorted(stamps)


STALLED = """
import rclpy, sys
from sensor_msgs.msg import Image
rclpy.init()
node = rclpy.create_node("stalled", namespace=sys.argv[1])
node.create_subscription(Image, "tof/frames", lambda _: print(flush=True), 1)
rclpy.spin(node)
"""


def test_a_stalled_reliable_subscriber_blocks_no_other(graph, tmp_path):
    frames = graph.collect_messages(Image, "tof/frames")
    graph.start_node(DriverNode, port=str(tmp_path / "port"), sensors=3)

    def triple_readings(frame_set):
        return [r._replace(counter=3 * r.counter + n) for n in range(3) for r in frame_set]

    with (
        stream_panoramas(tmp_path / "port", IDLE, triple_readings),
        start_process([sys.executable, "-c", STALLED, graph.namespace]) as subscriber,
    ):
        assert subscriber.stdout.readline() == "\n"
        subscriber.send_signal(signal.SIGSTOP)
        before = len(frames)
        graph.wait_until(lambda: len(frames) > before + 2 * SENSOR_OUT.depth)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_running_driver_cleanly(graph, tmp_path, number):
    frames = graph.collect_messages(Image, "tof/frames")
    argv = ["-r", f"__ns:={graph.namespace}", "-p", f"port:={tmp_path}/port", "-p", "sensors:=3"]
    with (
        stream_panoramas(tmp_path / "port", IDLE),
        start_process(build_node_command("driver", *argv)) as driver,
    ):
        graph.wait_until(lambda: frames, timeout=60)
        driver.send_signal(number)
        output = driver.communicate(timeout=30)[0]
    assert (driver.returncode, "Traceback" in output) == (0, False), output


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_dead_reading_thread_fails_the_node_for_launch_to_restart(graph, monkeypatch):
    monkeypatch.setattr(RingReader, "poll", lambda _: 1 / 0)
    driver = DriverNode(context=graph.context, namespace=graph.namespace)
    driver.activate()
    driver.stop_processing()  # waits for the thread
    with pytest.raises(RuntimeError, match="thread died"):
        driver.get_health()
    driver.destroy_node()
