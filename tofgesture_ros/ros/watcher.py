"""Subscribes to everything that the live view shows."""

import contextlib
import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import Image
from std_msgs.msg import String

from tofgesture_ros.camera.source import DEBUG_TOPIC
from tofgesture_ros.core import topics
from tofgesture_ros.core.errors import UserError
from tofgesture_ros.events.event import Event
from tofgesture_ros.ring.frame import RingFrame
from tofgesture_ros.ros import qos


def subscribe_labels(node: Any, on_label: Callable[[str], None]) -> None:
    """Subscribe to `gesture`, as a controller would."""
    node.create_subscription(String, topics.GESTURE, lambda label: on_label(label.data), qos.EVENTS)


def subscribe_state(
    node: Any,
    on_event: Callable[[Event], None],
    on_value: Callable[[str, Any], None],
    on_faults: Callable[[str, list[str]], None],
    include_images: bool,
) -> None:
    """Call back with the events, and with each node's faults, in the namespace of `node`.

    `on_value` gets `heartbeat` and, with `include_images`, also `panorama`, `image` and each
    source's scores under the source's name.
    """

    def subscribe(kind: Any, topic: str, callback: Callable[[Any], None], profile: Any) -> None:
        def receive(message: Any) -> None:
            with contextlib.suppress(ValueError, UserError):  # the nodes report these
                callback(message)

        node.create_subscription(kind, topic, receive, profile)

    def on_json(name: str, message: String) -> None:
        on_value(name, json.loads(message.data))

    def on_frame(message: Image) -> None:
        on_value("panorama", RingFrame.from_message(message).panorama)

    def on_image(message: Image) -> None:
        pixels = np.frombuffer(message.data, np.uint8)
        on_value("image", pixels.reshape(message.height, message.width, 3))

    def on_diagnostics(message: DiagnosticArray) -> None:
        sender = message.status[0].name.partition(":")[0] if message.status else ""
        if sender.startswith("/") and (sender.rpartition("/")[0] or "/") == node.get_namespace():
            faults = [status for status in message.status if status.level != status.OK]
            on_faults(sender, [f"{status.hardware_id}: {status.message}" for status in faults])

    subscribe(String, topics.DETAILS, lambda m: on_event(Event.from_json(m.data)), qos.EVENTS)
    subscribe(String, topics.STATUS, functools.partial(on_json, "heartbeat"), qos.NEWEST)
    subscribe(DiagnosticArray, "/diagnostics", on_diagnostics, qos.SENSOR_IN)
    if include_images:
        subscribe(Image, topics.FRAMES, on_frame, qos.NEWEST)
        subscribe(Image, DEBUG_TOPIC, on_image, qos.NEWEST)
        for source, topic in topics.SOURCE_SCORES.items():
            subscribe(String, topic, functools.partial(on_json, source), qos.NEWEST)
