"""Keeps ROS graphs apart: a lock for each node instance, and a private domain for a demo."""

import errno
import hashlib
import os
import random
import socket
import struct

from tofgesture_ros.core.errors import UserError


def describe_process(pid: int | None = None) -> str:
    """Return the name of a process on this host, by default this one, for error messages."""
    return f"process {pid or os.getpid()} on {socket.gethostname()}"


def acquire_instance_lock(node: str, namespace: str, domain: int) -> socket.socket:
    """Return a lock that lasts until it is closed or its process ends. Raises `UserError`.

    The lock is an abstract Unix socket, so that it needs no file and applies to every user.
    """
    address = "\0tofgesture-" + hashlib.sha256(f"{domain}{namespace}/{node}".encode()).hexdigest()
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(address)
    except OSError as error:
        with lock:
            if error.errno != errno.EADDRINUSE:
                raise
            lock.setblocking(False)
            lock.connect_ex(address)
            pid, _, _ = struct.unpack(
                "3i", lock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            )
        raise UserError(
            f"the {node} already runs in {namespace} of ROS domain {domain} "
            f"({describe_process(pid) if pid else 'another process on this host'}); "
            "stop it, or choose another namespace:="
        ) from None
    lock.listen(socket.SOMAXCONN)  # a connection is never accepted, but reveals this process's id
    return lock


def isolate_from_network(domain: int | None = None) -> None:
    """Set localhost-only discovery in a domain that is not the user's. Call before ROS starts."""
    current_domain = os.environ.get("ROS_DOMAIN_ID")
    if domain is None:
        domain = random.choice(
            [number for number in range(215, 233) if str(number) != current_domain]
        )
    for name in (
        "ROS_STATIC_PEERS",
        "ROS_DISCOVERY_SERVER",
        "FASTRTPS_DEFAULT_PROFILES_FILE",
        "FASTDDS_DEFAULT_PROFILES_FILE",
        "CYCLONEDDS_URI",
        "ROS_LOCALHOST_ONLY",
    ):
        os.environ.pop(name, None)
    os.environ.update(ROS_DOMAIN_ID=str(domain), ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST")
