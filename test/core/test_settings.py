import random

import pytest
import yaml

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.files import dump_yaml, parse_yaml
from tofgesture_ros.core.node_settings import ArbiterSettings, BridgeSettings
from tofgesture_ros.core.parameters import read_parameter_file, validate_parameters
from tofgesture_ros.core.settings import find_near_miss


def parse_parameters(node, text):
    return validate_parameters(node, parse_yaml(text, "p.yaml"))


def build_alias_bomb(template):
    lines = [f"a{i + 1}: &a{i + 1} {template.format(', '.join([f'*a{i}'] * 9))}" for i in range(30)]
    return "\n".join(["a0: &a0 {x: 1}", *lines])


@pytest.mark.parametrize(
    ("node", "text", "expected"),
    [
        ("arbiter", "motion_bearings_deg: [-045, 020]", (-45, 20)),
        ("arbiter", "stale_s: 5e-1", 0.5),
        ("arbiter", "use_sim_time: 'true'", True),
        ("arbiter", "<<: {stale_s: 3}\nstale_s: 2", 2),
        ("arbiter", "---\nstale_s: 2\n---\n", 2),
        ("driver", "sensors: 010", 10),
        ("driver", "led_feedback: No", False),
        ("driver", "parent_frame: 2027-01-08", "2027-01-08"),
        ("driver", "frame_prefix: 1.10", "1.10"),
        ("player", "ring_topic: off", "off"),
    ],
)
def test_a_scalar_is_converted_by_its_field(node, text, expected):
    assert list(parse_parameters(node, text).values()) == [expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hold_off_s: 0:30", "must be a number"),
        ("hold_off_s: 0_5", "must be a number"),
        ("hold_off_s: 0x10", "must be a number"),
        ("hold_off_s: .nan", "must be a number"),
        ("hold_off_s: yes", "must be a number"),
        ("hold_off_s:", "not empty"),
        ("ring_labels: ~", "not empty"),
        ("ring_labels: {spin: false}", "must be text"),
        ("hold_off_s: " + "9" * 5000, "must be a number"),
        ("hold_off_s: " + "9" * 200, "must be from"),
        ("stale_s: 1\n---\nstale_s: 2", "2 YAML documents"),
        ("? [a]\n: 1", "use a name"),
        ("a: " + "[" * 5000, "levels deep"),
        ("a: &a [*a]", "contains its alias"),
        (build_alias_bomb("[{}]"), "aliases expand"),
        (build_alias_bomb("{{<<: [{}]}}"), "aliases expand"),
        (b"# \xb0", "UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_ambiguous_or_unbounded_value_is_a_short_error(text, message):
    with pytest.raises(UserError, match=message) as error:
        parse_parameters("arbiter", text)
    assert len(str(error.value)) < 120


def test_python_values_are_validated_too():
    with pytest.raises(UserError, match="must be a number"):
        ArbiterSettings(max_range_m=10**400)
    assert BridgeSettings(port="/dev/ttyACM[01]").port == ("/dev/ttyACM[01]",)


def test_a_mutated_file_is_read_or_rejected_and_survives_a_rewrite(tmp_path):
    rng, path, accepted_count = random.Random(0), tmp_path / "p.yaml", 0
    tokens = [*"[]{}:,&*!|>?-'\"#~= \n\t", "<<: ", "*a", "!!int ", "!!set ", "!!binary ", "---\n"]
    for _ in range(400):
        characters = list("/**/arbiter: &a\n  ros__parameters:\n    motion_bearings_deg: [0, 20]\n")
        for _ in range(rng.randint(1, 3)):
            characters.insert(rng.randrange(len(characters)), rng.choice(tokens))
        path.write_text(text := "".join(characters))
        try:
            validate_parameters("arbiter", read_parameter_file(path)["arbiter"])
        except UserError:
            continue
        accepted_count += 1
        rewritten = dump_yaml(parse_yaml(text, ""))
        assert parse_yaml(rewritten, "") == parse_yaml(text, "")
        assert yaml.compose(rewritten)
    assert accepted_count > 10


def test_any_single_typo_of_a_limit_is_a_near_miss():
    rng = random.Random(0)
    for name in ArbiterSettings.get_field_names() * 30:
        index = rng.randrange(len(name) - 1)
        first, second = name[index : index + 2]
        edit = rng.choice([second, second + first, "q" + second, first + "q" + second])
        assert find_near_miss(name[:index] + edit + name[index + 2 :], [name]) == name


@pytest.mark.parametrize("name", ["max_angle", "min_angle", "max_speed", "state", "scale"])
def test_another_packages_name_is_not_a_near_miss(name):
    assert find_near_miss(name, ArbiterSettings.get_field_names()) is None
