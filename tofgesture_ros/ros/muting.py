"""Mutes motion commands while `record` or `doctor` prompts a person for movements."""

import contextlib
import json
import threading
import uuid
from collections.abc import Iterator
from typing import Any

from std_msgs.msg import String

from tofgesture_ros.core import topics
from tofgesture_ros.core.errors import UserError
from tofgesture_ros.events.mute import RENEWAL_PERIOD_S
from tofgesture_ros.events.store import StateStore
from tofgesture_ros.ros import qos
from tofgesture_ros.ros.process import open_background_node

_DISCOVERY_TIMEOUT_S, _RESPONSE_TIMEOUT_S = 1.5, 10.0


class _MuteClient:
    """Repeats one owner's request, and compares it with the heartbeat."""

    def __init__(self, node: Any, owner: str) -> None:
        self._owner, self._muted = owner, True
        self._arbiter_mutes: bool | None = None
        """Whether the latest heartbeat lists the owner; None before the first."""
        self._changed = threading.Condition()
        self._requests = node.create_publisher(String, topics.MUTE_REQUESTS, qos.EVENTS)
        node.create_subscription(String, topics.STATUS, self._on_heartbeat, qos.NEWEST)
        node.create_timer(RENEWAL_PERIOD_S, self._send_request)

    def wait_for_arbiter(self) -> bool:
        """Return whether an arbiter is running."""
        with self._changed:
            return self._changed.wait_for(
                lambda: self._arbiter_mutes is not None, _DISCOVERY_TIMEOUT_S
            )

    def set_muted(self, muted: bool) -> bool:
        """Return whether the arbiter, if one has been heard, confirmed the request in time."""
        with self._changed:
            self._muted = muted
            self._send_request()
            return self._changed.wait_for(
                lambda: self._arbiter_mutes in (muted, None), _RESPONSE_TIMEOUT_S
            )

    def _send_request(self) -> None:
        with self._changed:
            request = {"owner": self._owner, "muted": self._muted}
            self._requests.publish(String(data=json.dumps(request)))

    def _on_heartbeat(self, message: String) -> None:
        with self._changed:
            self._arbiter_mutes = self._owner in json.loads(message.data).get("mute_owners", ())
            self._changed.notify_all()


@contextlib.contextmanager
def mute_motion(namespace: str = "/") -> Iterator[None]:
    """Mute that namespace's arbiter, even one that starts meanwhile. Raises `UserError`.

    Other owners' mutes are unaffected. If the process is killed, its mute remains.
    """
    with open_background_node("muter", namespace) as node:
        owner = f"{node.get_name()}-{uuid.uuid4().hex[:8]}"
        store = StateStore(node.context.get_domain_id(), node.get_namespace())
        store.write_mute(owner, True)
        client = _MuteClient(node, owner)
        try:
            if client.wait_for_arbiter() and not client.set_muted(True):
                raise UserError(
                    f"the arbiter did not answer {topics.MUTE_REQUESTS}; restart or stop it"
                )
            yield
        finally:
            store.write_mute(owner, False)
            client.set_muted(False)
            store.write_mute(owner, False)  # the arbiter may have stored a last renewal
