import json
import time

import numpy as np
import pytest
import scripted
from diagnostic_msgs.msg import DiagnosticArray
from scripted import SCRIPT
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import String
from std_srvs.srv import SetBool
from visualization_msgs.msg import MarkerArray

from tofgesture_ros.core.node_settings import MountSettings
from tofgesture_ros.events.event import Event
from tofgesture_ros.ring.frame import RingFrame
from tofgesture_ros.ring.geometry import RingGeometry
from tofgesture_ros.ros import qos
from tofgesture_ros.ros.arbiter import ArbiterNode
from tofgesture_ros.ros.driver import DriverNode
from tofgesture_ros.ros.messages import create_frame_message, create_transforms
from tofgesture_ros.ros.recognizer import RecognizerNode
from tofgesture_ros.simulation.bridge import PseudoPort, encode_frame_set


@pytest.fixture
def port(tmp_path):
    pseudo_port = PseudoPort(tmp_path / "bridge")
    yield pseudo_port
    pseudo_port.close()


def send_until(condition, *bridges):
    """Each bridge is `(port, geometry, panorama)`; they repeat at about 15 Hz."""
    for counter in range(450):
        for port, geometry, panorama in bridges:
            port.write(encode_frame_set(geometry, panorama, counter, counter / 15))
        time.sleep(1 / 15)
        if condition():
            return
    pytest.fail("the condition was never met")


def test_bytes_from_a_pseudo_terminal_become_labels(graph, port):
    gestures, details = (
        graph.collect_messages(String, "gesture"),
        graph.collect_messages(String, "gesture/details"),
    )
    markers = graph.collect_messages(MarkerArray, "gesture/markers")
    graph.start_node(ArbiterNode)
    graph.start_node(RecognizerNode, model=scripted.get_model_path())
    graph.start_node(DriverNode, port=port.path, mountings="rotate90", frame_prefix="arm_")
    geometry, start_time = RingGeometry(mountings="rotate90"), time.monotonic()
    for counter, frame in enumerate(scripted.create_frames()):
        time.sleep(max(0, start_time + frame.stamp - time.monotonic()))
        port.write(
            b"log line\r\n" + encode_frame_set(geometry, frame.panorama, counter, frame.stamp)
        )
    graph.wait_until(lambda: len(markers) >= 3 and len(details) >= 3)
    assert [message.data for message in gestures] == SCRIPT
    assert [message.markers[0].text for message in markers] == SCRIPT
    stop = json.loads(details[-1].data)
    assert (stop["source"], stop["motion"], stop["frame_id"]) == ("ring", False, "arm_tof_ring")
    assert stop["start"] <= stop["stamp"]


def test_two_bridges_make_one_ring(graph, port, tmp_path):
    frames, clouds = (
        graph.collect_messages(Image, "tof/frames"),
        graph.collect_messages(PointCloud2, "tof/points"),
    )
    second, pair = PseudoPort(tmp_path / "second"), RingGeometry(2)
    graph.start_node(DriverNode, port=[port.path, second.path], first_sensors=[0, 2], sensors=4)
    near, far = np.full((8, 16), 0.5), np.full((8, 16), np.inf)

    def get_complete_frames():
        return [f for f in map(RingFrame.from_message, frames[:]) if not f.missing.any()]

    send_until(
        lambda: clouds and len(get_complete_frames()) > 2, (port, pair, near), (second, pair, far)
    )
    second.close()
    np.testing.assert_array_equal(get_complete_frames()[0].panorama, np.hstack([far, near]))
    points = np.frombuffer(max(clouds, key=lambda cloud: cloud.width).data, "f").reshape(-1, 3)
    assert points.shape == (128, 3)
    assert points[:, 0].max() > 0.5
    info = graph.collect_messages(String, "tof/info", qos.LATCHED)
    assert json.loads(graph.wait_until(lambda: info)[0].data)["sensors"] == 4


def test_a_missing_port_is_explained_and_retried_and_never_simulated(graph, tmp_path):
    frames, reports = (
        graph.collect_messages(Image, "tof/frames"),
        graph.collect_messages(DiagnosticArray, "/diagnostics"),
    )
    graph.start_node(DriverNode, port=str(tmp_path / "late"), sensors=1)
    link = graph.wait_until(lambda: [s for r in reports for s in r.status if "late" in s.name])[0]
    assert link.level == link.ERROR
    assert "does not exist" in link.message
    assert frames == []
    late = PseudoPort(tmp_path / "late")
    send_until(lambda: frames, (late, RingGeometry(1), np.ones((8, 8))))
    late.close()


def test_a_mute_outlives_a_restart_and_never_blocks_stop(graph):
    first = graph.start_node(ArbiterNode)
    assert graph.call_service(SetBool, "gesture/mute", data=True).success
    graph.stop_node(first)
    gestures, heartbeats = (
        graph.collect_messages(String, "gesture"),
        graph.collect_messages(String, "gesture/status"),
    )
    graph.start_node(ArbiterNode)
    source = graph.create_publisher(String, "tof/gesture")
    graph.wait_until(lambda: len(heartbeats) > 1)
    for text in ("not json", *(Event(n, n != "stop", 1, "ring", 0, 0).to_json() for n in SCRIPT)):
        source.publish(String(data=text))
    assert [message.data for message in graph.wait_until(lambda: gestures)] == ["stop"]
    assert json.loads(heartbeats[-1].data)["muted"]


def test_the_heartbeat_follows_the_frames(graph):
    heartbeats = graph.collect_messages(String, "gesture/status")
    graph.start_node(ArbiterNode)
    graph.start_node(RecognizerNode, model=scripted.get_model_path())
    publisher = graph.create_publisher(Image, "tof/frames")

    def get_latest(key):
        return json.loads(graph.wait_until(lambda: heartbeats)[-1].data)[key]

    assert (get_latest("ready"), len(get_latest("blind"))) == (False, 10)
    publisher.publish(Image(encoding="rgb8"))
    for frame in scripted.create_frames([]):
        publisher.publish(create_frame_message(frame, "tof_ring"))
    graph.wait_until(lambda: get_latest("ready") and get_latest("blind") == [])
    graph.wait_until(lambda: not get_latest("ready"))


def test_transforms_locate_the_ring_and_its_sensors():
    mount = MountSettings("tool0", "left_", (0, 0, 0.1), (90, 0, 90))
    *sensors, ring = create_transforms(RingGeometry(2, bearings_deg=(0, 90)), mount)
    assert (ring.header.frame_id, ring.child_frame_id) == ("tool0", "left_tof_ring")
    turn = ring.transform.rotation
    assert [turn.x, turn.y, turn.z, turn.w] == pytest.approx([0.5] * 4)
    assert sensors[1].child_frame_id == "left_tof_1"
    assert sensors[1].transform.translation.y == pytest.approx(0.05)
    assert sensors[1].transform.rotation.z == pytest.approx(0.5**0.5)
