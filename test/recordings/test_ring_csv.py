import numpy as np
import pytest

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.recordings.ring_csv import read_ring_csv, write_ring_csv
from tofgesture_ros.ring.frame import RingFrame
from tofgesture_ros.ring.geometry import RingGeometry

HEADER = "time," + ",".join(f"s0_z{zone}" for zone in range(64))
ROWS = [f"{0.1 * row:.1f},,0,-4," + ",".join(map(str, range(1203, 1264))) for row in range(4)]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"


def parse_text(tmp_path, text, **options):
    (tmp_path / "ring.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return list(read_ring_csv(tmp_path / "ring.csv", **options))


def transform_lines(transform):
    return "\n".join(transform(line.split(",")) for line in CLEAN.splitlines())


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").upper(),
        CLEAN.replace(",", ", ").replace("time", "Time (s)"),
        "Shift 3, bench 2\n\n" + CLEAN.replace("\n", "\n,,,\n"),
        transform_lines(lambda cells: ",".join(f'"{cell}"' for cell in cells)),
        transform_lines(lambda cells: ",".join(reversed(cells))),
        transform_lines(lambda cells: ",".join(["note", *cells, ""])),
    ],
)
def test_each_dialect_yields_the_same_frames(tmp_path, text):
    frames = parse_text(tmp_path, text)
    assert [frame.stamp for frame in frames] == [0, 0.1, 0.2, 0.3]
    np.testing.assert_allclose(frames[3].panorama[0, :4], [np.nan, np.inf, np.inf, 1.203])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        (HEADER, "no rows"),
        ("\n".join(ROWS), "line 1 contains data"),
        (CLEAN.replace(",s0_z63", ""), "63 distance columns"),
        (CLEAN.replace("time", "frame"), "give --fps"),
        (CLEAN[:-30], "line 5: the row has 60 cells"),
        (CLEAN.replace("1210", "far"), "line 2: 'far' is not a distance"),
        (CLEAN.replace("0.2,", "#VALUE!,"), "line 4: the time '#VALUE!'"),
        (CLEAN.replace(",12", ",1.2"), "metres or thousands"),
        (f"{HEADER}\n0" + ',"2,000"' * 64, "metres or thousands"),
        (f"{HEADER}\n0" + ",2.000,850" * 32, "metres or thousands"),
        (CLEAN.replace("\n0.", "\n6"), "rows are 1 s apart"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("x" * 200_000, "too long"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_an_invalid_file_is_reported_with_its_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        parse_text(tmp_path, text)


def test_a_small_distance_with_decimals_is_valid_if_large_ones_have_decimals(tmp_path):
    [frame] = parse_text(tmp_path, f"{HEADER}\n0,5.000" + ",850.000" * 63)
    np.testing.assert_allclose(frame.panorama[0, :2], [0.005, 0.85])


def test_fps_supplies_the_stamps_without_a_time_column(tmp_path):
    frames = parse_text(tmp_path, transform_lines(lambda cells: ",".join(cells[1:])), fps=8)
    assert [frame.stamp for frame in frames] == [0, 0.125, 0.25, 0.375]


@pytest.mark.parametrize("sensors", [1, 4, 10])
def test_frames_round_trip(tmp_path, sensors):
    rng, geometry = np.random.default_rng(sensors), RingGeometry(sensors, mountings="mirror90")
    panoramas = rng.choice([np.nan, np.inf, 0.123, 3.5], (5, 8, 8 * sensors)).astype("f")
    path = tmp_path / "ring.csv"
    write_ring_csv(path, [RingFrame(i / 10, p) for i, p in enumerate(panoramas)], geometry)
    frames = read_ring_csv(path, geometry=geometry)
    np.testing.assert_array_equal([frame.panorama for frame in frames], panoramas)
