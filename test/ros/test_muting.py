import contextlib
import json

import pytest
from std_msgs.msg import String
from std_srvs.srv import SetBool, Trigger

from tofgesture_ros.events.event import Event
from tofgesture_ros.ros import muting
from tofgesture_ros.ros.arbiter import ArbiterNode
from tofgesture_ros.ros.muting import mute_motion


@pytest.fixture(autouse=True)
def _wait_for_discovery(monkeypatch):
    """On a busy host, a running arbiter may take longer to discover than the default timeout."""
    monkeypatch.setattr(muting, "_DISCOVERY_TIMEOUT_S", 30)


def read_heartbeat(graph):
    heartbeats = graph.collect_messages(String, "gesture/status")
    return json.loads(graph.wait_until(lambda: heartbeats)[0].data)


@pytest.mark.parametrize("muted_before", [False, True])
def test_a_running_arbiter_is_muted_and_then_left_as_it_was(graph, muted_before):
    graph.start_node(ArbiterNode)
    graph.call_service(SetBool, "gesture/mute", data=muted_before)
    with mute_motion(graph.namespace):
        assert read_heartbeat(graph)["muted"]
    assert read_heartbeat(graph)["muted"] == muted_before


def test_an_arbiter_that_starts_meanwhile_starts_muted(graph, monkeypatch):
    monkeypatch.setattr(muting, "_DISCOVERY_TIMEOUT_S", 0.1)
    with mute_motion(graph.namespace):
        graph.start_node(ArbiterNode)
        assert read_heartbeat(graph)["muted"]


def test_a_users_mute_set_meanwhile_outlasts_the_commands(graph):
    graph.start_node(ArbiterNode)
    with mute_motion(graph.namespace):
        graph.call_service(SetBool, "gesture/mute", data=True)
    assert read_heartbeat(graph)["mute_owners"] == ["user"]


def test_overlapping_commands_each_lift_only_their_own_mute(graph):
    graph.start_node(ArbiterNode)
    with contextlib.ExitStack() as first, contextlib.ExitStack() as second:
        first.enter_context(mute_motion(graph.namespace))
        second.enter_context(mute_motion(graph.namespace))
        first.close()
        response = graph.call_service(SetBool, "gesture/mute", data=False)
        assert (response.success, response.message[:14]) == (False, "muted by muter")
    assert not read_heartbeat(graph)["muted"]


def test_only_the_release_service_ends_the_hold_of_a_silent_source(graph):
    graph.start_node(ArbiterNode)
    stop = Event("stop", False, 1, "camera", 0, 0)
    graph.create_publisher(String, "camera/gesture").publish(String(data=stop.to_json()))
    graph.wait_until(lambda: read_heartbeat(graph)["stop_held"])
    with mute_motion(graph.namespace):
        graph.call_service(SetBool, "gesture/mute", data=False)
    assert read_heartbeat(graph)["stop_held"]
    assert graph.call_service(Trigger, "gesture/release_stop").message == "released 1 hold(s)"
    graph.wait_until(lambda: not read_heartbeat(graph)["stop_held"])
