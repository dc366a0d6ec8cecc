import importlib.util
import shutil
import subprocess

import pytest
from processes import ROOT


@pytest.fixture(scope="session")
def ros2_launch(tmp_path_factory):
    """Builds the package with colcon, and gives the command that launches it."""
    if not (importlib.util.find_spec("launch_ros") and all(map(shutil.which, ("ros2", "colcon")))):
        pytest.skip("needs ros2 launch and colcon, which come with ROS but not from PyPI")
    workspace = tmp_path_factory.mktemp("workspace")
    ignored = shutil.ignore_patterns(".*", "build", "install", "log", "*.egg-info")
    shutil.copytree(ROOT, workspace / "src" / "tofgesture", ignore=ignored)
    subprocess.run(["colcon", "build"], cwd=workspace, check=True, capture_output=True)
    script = '. "$0"/install/setup.bash && exec ros2 launch tofgesture ring.launch.py "$@"'
    return ["bash", "-c", script, str(workspace)]
