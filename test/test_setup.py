import ast
import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest
from processes import ROOT

from tofgesture_ros.core.errors import PIP_NAMES

VERSION = "{}.{}".format(*sys.version_info)


def normalize_name(name):
    return re.sub(r"[-_.]", "-", name).lower()


def test_every_imported_package_is_declared(monkeypatch):
    options = {}
    monkeypatch.setattr("setuptools.setup", lambda **keywords: options.update(keywords))
    monkeypatch.chdir(ROOT)
    runpy.run_path("setup.py")
    declared = {
        normalize_name(re.match(r"[\w.-]+", requirement)[0].removeprefix("ros-"))
        for group in (options["install_requires"], *options["extras_require"].values())
        for requirement in group
    }
    imported = {
        name.partition(".")[0]
        for path in (ROOT / "tofgesture_ros").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in ([node.module] if hasattr(node, "module") else [a.name for a in node.names])
    }
    # `compression` is in the standard library from 3.14, and tf2_ros is not on PyPI.
    imported -= {*sys.stdlib_module_names, "compression", "tf2_ros", "tofgesture_ros"}
    assert {normalize_name(PIP_NAMES.get(name, name)) for name in imported} <= declared


@pytest.fixture
def create_venv(tmp_path):
    """Runs the script in `tmp_path`, with a PATH that has this Python and neither uv nor ros2."""
    (directory := tmp_path / "bin").mkdir()
    for name in ("bash", "grep", "mktemp", "realpath", "rm", "sed"):
        (directory / name).symlink_to(shutil.which(name))
    (directory / f"python{VERSION}").symlink_to(os.path.realpath(sys.executable))

    def run(version=VERSION, **variables):
        (tmp_path / ".python-version").write_text(f"{version}\n")
        return subprocess.run(
            [ROOT / "scripts/create_venv.sh"],
            cwd=tmp_path,
            env={"PATH": str(directory), **variables},
            capture_output=True,
            text=True,
        )

    return run


def test_a_venv_is_replaced_only_if_its_interpreter_differs(create_venv, tmp_path):
    (directory := tmp_path / ".venv/bin").mkdir(parents=True)
    (marker := directory / "pip").touch(0o755)
    (directory / "python").symlink_to(os.path.realpath(sys.executable))
    (configuration := tmp_path / ".venv/pyvenv.cfg").write_text(
        "include-system-site-packages = true\n"
    )
    (tmp_path / "bin/ros2").touch(0o755)
    (tmp_path / "bin/ros2").write_text(f"#!{sys.executable}\n")
    assert create_venv("3.99", ROS_DISTRO="jazzy").returncode == 0
    assert marker.read_text() == ""

    (directory / "python").unlink()
    (directory / "python").symlink_to(shutil.which("false"))
    assert create_venv().returncode == 0
    assert (directory / "python").samefile(sys.executable)
    assert "include-system-site-packages = false" in configuration.read_text()


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "install python3.99"),
        ({"PYTHON": "/absent/python"}, "/absent/python is not Python 3.12 or later"),
        ({"ROS_DISTRO": "jazzy"}, "ros2 is not on PATH"),
    ],
)
def test_a_missing_interpreter_leaves_the_venv_intact(create_venv, tmp_path, variables, expected):
    (marker := tmp_path / ".venv/bin").mkdir(parents=True)
    result = create_venv("3.99", **variables)
    assert result.returncode == 2
    assert expected in result.stderr.splitlines()[-1]
    assert marker.exists()


@pytest.mark.parametrize("is_venv", [True, False])
def test_the_workspace_hook_appends_the_build_venv_once(tmp_path, is_venv):
    (site_packages := tmp_path / "venv/lib/python3.12/site-packages").mkdir(parents=True)
    if is_venv:
        (tmp_path / "venv/pyvenv.cfg").touch()
    (tmp_path / "lib/tofgesture").mkdir(parents=True)
    (tmp_path / "lib/tofgesture/tofgesture").write_text(f"#!{tmp_path}/venv/bin/python3\n")
    output = subprocess.check_output(
        ["sh", "-c", '. "$0"; . "$0"; echo "$PYTHONPATH"', ROOT / "resource/venv_path.sh"],
        env={**os.environ, "COLCON_CURRENT_PREFIX": str(tmp_path), "PYTHONPATH": "/ros:"},
        text=True,
    )
    assert output == (f"/ros:{site_packages}\n" if is_venv else "/ros:\n")
