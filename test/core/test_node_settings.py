import pytest

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.node_settings import GeometrySettings
from tofgesture_ros.ring.geometry import MOUNTINGS
from tofgesture_ros.ros.arguments import Arguments
from tofgesture_ros.ros.plan import create_plan


@pytest.mark.parametrize(
    ("node", "name", "simulated", "choice"),
    [
        ("driver", "format", False, "hiro"),
        ("simulator", "acts", True, "come_here"),
        ("camera_simulator", "acts", True, "swipe_left"),
    ],
)
def test_a_registry_choice_is_validated_before_any_node_starts(
    tmp_path, node, name, simulated, choice
):
    (path := tmp_path / "p.yaml").write_text(f"{node}:\n  ros__parameters:\n    {name}: absent")
    with pytest.raises(UserError, match=f"{name} must be one of .*{choice}.*, not absent"):
        create_plan(Arguments.parse([f"params:={path}", f"sim:={simulated}"]))


def test_the_mounting_choices_are_those_that_the_ring_implements():
    (field,) = [field for field in GeometrySettings.get_fields() if field.name == "mountings"]
    assert field.metadata["choices"] == list(MOUNTINGS)
