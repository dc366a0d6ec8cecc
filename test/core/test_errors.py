import subprocess
import sys
import threading

import pytest
from processes import ROOT

from tofgesture_ros.core.errors import BAD_INPUT, run_and_report_errors


@pytest.fixture
def run_without_module(tmp_path):
    """Runs an executable's console script in an interpreter that cannot import one module."""

    def run(module, executable, *arguments):
        target = "cli" if executable == "tofgesture" else "ros.entry_points"
        script = tmp_path / executable
        script.write_text(
            f"import sys; sys.path.insert(0, {str(ROOT)!r}); sys.modules[{module!r}] = None\n"
            f"from tofgesture_ros.{target} import main; sys.exit(main())"
        )
        command = [sys.executable, script, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    return run


@pytest.mark.parametrize(
    ("module", "command", "expected"),
    [
        ("onnxruntime", "recognizer", "-m pip install onnxruntime"),
        ("serial", "driver", "-m pip install pyserial"),
        ("rclpy", "arbiter", "setup.bash"),
        ("cv2", "camera", "-m pip install opencv-contrib-python-headless"),
        ("smbus2", "driver --ros-args -p format:=i2c -p port:=absent -p sensors:=1", "smbus2"),
        ("numpy", "tofgesture detect absent", "-m pip install numpy"),
    ],
)
def test_a_missing_package_is_reported_once(run_without_module, module, command, expected):
    result = run_without_module(module, *command.split())
    (line,) = result.stderr.splitlines()
    assert result.returncode == BAD_INPUT
    assert sys.executable in line
    assert expected in line


def test_an_import_that_fails_in_a_thread_ends_the_main_function(capsys):
    def wait_for_interrupt():
        threading.Thread(target=__import__, args=["absent_package"]).start()
        for _ in range(3000):
            threading.Event().wait(0.01)
        pytest.fail("the main thread was not interrupted")

    assert run_and_report_errors(wait_for_interrupt) == BAD_INPUT
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith("-m pip install absent_package")


def test_a_package_that_is_installed_but_broken_is_named(tmp_path, monkeypatch, capsys):
    (tmp_path / "broken_package.py").write_text("raise ImportError('ABI\\nmismatch')")
    monkeypatch.syspath_prepend(tmp_path)
    assert run_and_report_errors(lambda: __import__("broken_package")) == BAD_INPUT
    (line,) = capsys.readouterr().err.splitlines()
    assert f"cannot import broken_package in {sys.executable}" in line
    assert "ABI mismatch" in line
