import importlib.util
import itertools
import os
import signal
import threading
import time

import pytest

from tofgesture_ros.core.isolation import isolate_from_network

_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
isolate_from_network(215 + (os.getppid() + _WORKER) % 18)
# A shell's background job ignores Ctrl-C, and the processes under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
_namespaces = (f"/test_{os.getpid()}_{number}" for number in itertools.count())
if not importlib.util.find_spec("torch"):  # `colcon test` does not install the train extra
    collect_ignore_glob = ["training", "cli/test_*train.py"]


@pytest.fixture(autouse=True)
def _isolate_ros_home(tmp_path, monkeypatch):
    monkeypatch.setenv("ROS_HOME", str(tmp_path / "ros_home"))


class Graph:
    """Real rclpy nodes, spun in a thread, in a namespace of their own."""

    def __init__(self):
        import rclpy
        from rclpy.executors import SingleThreadedExecutor

        self.namespace = next(_namespaces)
        self.context = rclpy.Context()
        self.context.init()
        self.probe = rclpy.create_node("probe", namespace=self.namespace, context=self.context)
        self._nodes = [self.probe]
        self._executor = SingleThreadedExecutor(context=self.context)
        self._executor.add_node(self.probe)
        self._spinning = True
        self._thread = threading.Thread(target=self._spin, daemon=True)
        self._thread.start()

    def _spin(self):
        while self._spinning:
            self._executor.spin_once(timeout_sec=0.05)

    def start_node(self, node_class, namespace=None, **parameters):
        node = node_class(
            parameters=parameters, namespace=namespace or self.namespace, context=self.context
        )
        self._nodes.append(node)
        node.activate()
        self._executor.add_node(node)
        return node

    def stop_node(self, node):
        """Destroy a node from `start_node`, from the executor's thread."""
        self._nodes.remove(node)
        self._executor.remove_node(node)
        self.wait_until(self._executor.create_task(node.destroy_node).done)

    def collect_messages(self, message_type, topic, qos=200):
        """Return a list that fills with the topic's messages."""
        received = []
        self.probe.create_subscription(message_type, topic, received.append, qos)
        return received

    def create_publisher(self, message_type, topic, subscribers=1):
        """Return a reliable publisher, once its subscribers have connected."""
        publisher = self.probe.create_publisher(message_type, topic, 200)
        self.wait_until(lambda: publisher.get_subscription_count() >= subscribers)
        return publisher

    def call_service(self, service_type, name, **fields):
        client = self.probe.create_client(service_type, name)
        assert client.wait_for_service(20), f"no service {name}"
        future = client.call_async(service_type.Request(**fields))
        self.wait_until(future.done)
        return future.result()

    def wait_until(self, condition, timeout=30):
        deadline = time.monotonic() + timeout
        while not (result := condition()):
            assert self._thread.is_alive(), "a node's callback raised"
            assert time.monotonic() < deadline, f"condition still false after {timeout} s"
            time.sleep(0.002)
        return result

    def close(self):
        self._spinning = False
        self._thread.join()
        self._executor.shutdown()
        for node in self._nodes:
            node.destroy_node()
        self.context.try_shutdown()


@pytest.fixture
def graph():
    test_graph = Graph()
    yield test_graph
    test_graph.close()
