import pytest
from processes import ROOT

from tofgesture_ros.cli.params import update_driver_parameters
from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.parameters import read_parameter_file

VALUES = {"sensors": 2, "sensor_order": (1, 0), "masked_zones": ()}


def test_an_update_keeps_every_other_value_and_each_old_file(tmp_path):
    path, text = tmp_path / "ring.yaml", (ROOT / "config/params.yaml").read_text()
    path.write_text(text)
    before = read_parameter_file(path, "/")
    first, second = (
        update_driver_parameters(path, "/", VALUES),
        update_driver_parameters(path, "/", {"baud": 9600}),
    )
    changes = {"sensors": "2", "sensor_order": ["1", "0"], "baud": "9600"}
    after = read_parameter_file(path, "/")
    assert after["driver"] == before["driver"] | changes
    assert (after["arbiter"], after["camera"]) == (before["arbiter"], before["camera"])
    assert first.read_text() == text
    assert read_parameter_file(second, "/")["driver"]["sensors"] == "2"


def test_each_ring_keeps_its_own_section(tmp_path):
    path = tmp_path / "rings.yaml"
    assert update_driver_parameters(path, "/left", {"sensors": 4}) is None
    update_driver_parameters(path, "/right", {"sensors": 5})
    update_driver_parameters(path, "/", {"sensors": 6})
    found = [read_parameter_file(path, name)["driver"] for name in ("/left", "/right", "/")]
    assert found == [{"sensors": "4"}, {"sensors": "5"}, {"sensors": "6"}]


def test_a_file_that_would_override_the_result_is_left_alone(tmp_path):
    path, text = tmp_path / "ring.yaml", "/*/driver: {ros__parameters: {sensors: 3}}"
    path.write_text(text)
    with pytest.raises(UserError, match="overrides sensors"):
        update_driver_parameters(path, "/", {"sensors": 2})
    assert [each.read_text() for each in tmp_path.glob("ring*")] == [text]


def test_an_update_preserves_the_text_and_quoting_of_other_scalars(tmp_path):
    path = tmp_path / "robot.yaml"
    lines = ["a: 020", "b: '020'", "c: off", "d: 1e3", "e: '1e3'", "f: 1.10", "g: 2027-01-08"]
    path.write_text(f"other: {{ros__parameters: {{{', '.join(lines)}}}}}")
    update_driver_parameters(path, "/", {"sensors": 2})
    assert [line for line in lines if line not in path.read_text()] == []
