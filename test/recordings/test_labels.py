import csv
import random

import bags
import pytest
from bags import EPOCH, create_ring_rows, write_bag
from scripted import create_frames

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.recordings.frames import open_recording
from tofgesture_ros.recordings.ground_truth import find_ground_truth
from tofgesture_ros.recordings.label_csv import MAX_FILE_BYTES, read_label_csv
from tofgesture_ros.recordings.labels import Label
from tofgesture_ros.recordings.ring_csv import write_ring_csv
from tofgesture_ros.ring.geometry import RingGeometry

KNOWN = ["stop", "come_here", "spin"]
CLEAN = "start,end,label\n1.5,3,come_here\n1234.5,1236,stop\n"
LABELS = [Label(1.5, 3, "come_here"), Label(1234.5, 1236, "stop")]


@pytest.fixture
def parse_text(tmp_path):
    def write_and_read(text, known=KNOWN):
        (tmp_path / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_label_csv(tmp_path / "labels.csv", known)

    return write_and_read


DIALECTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",", "   "),
    "quoted decimal commas": 'start,end,label\n"1,5",3,come_here\n"1234,5",1236,stop',
    "byte-order separator and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "capitals": CLEAN.upper(),
    "words": CLEAN.replace("come_here", " Come here ").replace("stop", "Stop!"),
    "title and empty rows": "sep=,\nShift 3, cell 2\n,,\n" + CLEAN.replace("\n", ",,\n\n,,\n"),
    "comments": "# " + CLEAN + "# checked, twice\n",
    "no header": CLEAN.partition("\n")[2],
    "no header, decimal commas": "1,5;3;come_here\n1234,5;1236;stop",
    "repeated header": CLEAN + "start,end,label\n",
    "other columns and order": "Gesture,Who,End (s),From\nstop,A,1236,1234.5\ncome-here,,3,1.5",
    "notes in a Windows code page": CLEAN.replace("label", "label,note").encode()[:-1]
    + b",J\xfcrg",
    "mm:ss": "start;end;label\n0:01.5;00:03;come_here\n20:34,5;0:20:36;stop",
    "units": "start,end,label\n1.5 s,3s,come_here\n1234.5 sec,1236,stop",
    "thousands": "start;end;label\n1,5;3;come_here\n1.234,5;1.236;stop",
    "spaced thousands": "start;end;label\n1,5;3;come_here\n1\xa0234,5;1 236;stop",
    "three decimals": "start,end,label\n1.500,3.000,come_here\n1234.500,1236.000,stop",
    "exponents": "start,end,label\n1.5E+00,3e0,come_here\n1.2345E+03,1.236E+03,stop",
    "dates": "start,end,label\n1970-01-01T00:00:01.5Z,1970-01-01 02:00:03+02:00,come_here\n"
    "1234.5,1236,stop",
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_dialect_yields_the_same_labels(parse_text, dialect):
    assert parse_text(DIALECTS[dialect]) == LABELS


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,2,wave", "line 2: unknown label 'wave'; use one of: stop, come_here, spin, none"),
        ("1,5,2,5,stop", "5 cells where 3 are expected"),
        ('"1,234","1,236",stop', "'1,234' could be a decimal or thousands"),
        ("950,955,stop\n1.200,1.203,stop", "line 3: '1.200' could be a decimal or thousands"),
        ("3,2,stop", "end=2 is before start=3"),
        ("1,,stop", "needs a start, an end and a label"),
        ("#VALUE!,2,stop", "'#VALUE!' is not a time"),
        ("nan,2,stop", "not a time"),
        ("-1,2,stop", "not a time"),
        ("1:75,2:00,stop", "not a time"),
        ("1.7E+09,1.7E+09,stop", "may have lost digits"),
        ("2026-03-01 10:00:00,2026-03-01 10:00:02,stop", "no time zone"),
        ("2026-02-30T10:00:00Z,1,stop", "not a valid date"),
        ("1,2,stop\n1,2,Stop", "line 3: the row repeats line 2"),
    ],
)
def test_an_invalid_row_is_reported_with_its_cause(parse_text, rows, message):
    with pytest.raises(UserError, match=message):
        parse_text(f"start,end,label\n{rows}\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("time,label\n1,stop", "no header"),
        ("start,end,stop,label\n1,2,3,stop", "'end' and 'stop' are synonyms"),
        ('start,end,label,note\n1,2,stop,"left hand\n3,4,stop,\n', "unclosed quote above"),
        (CLEAN.encode("utf-16"), "save it as CSV UTF-8"),
        pytest.param("1" * (MAX_FILE_BYTES + 1), "MB limit", id="huge"),
    ],
)
def test_a_file_that_is_not_a_label_table_is_rejected(parse_text, content, message):
    with pytest.raises(UserError, match=message):
        parse_text(content)


def test_new_labels_are_normalised_when_any_is_allowed(parse_text):
    assert parse_text("1,2,Thumbs Up", known=None) == [Label(1, 2, "thumbs_up")]


def test_random_labels_round_trip_in_any_dialect(tmp_path):
    rng = random.Random(0)
    for _ in range(150):
        starts = rng.sample(range(400_000), rng.randrange(6))
        expected = sorted(Label(n / 100, (n + 150) / 100, rng.choice(KNOWN)) for n in starts)
        separator, as_clock = rng.choice(".,"), rng.random() < 0.5

        def format_time(seconds, separator=separator, as_clock=as_clock):
            text = f"{seconds // 60:.0f}:{seconds % 60:05.2f}" if as_clock else f"{seconds:.2f}"
            return text.replace(".", separator)

        rows = [
            (format_time(x.start), format_time(x.end), x.name.replace("_", " ").title())
            for x in expected
        ]
        with (tmp_path / "l.csv").open("w", newline="") as file:
            quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
            writer = csv.writer(file, delimiter=rng.choice(",;\t|"), quoting=quoting)
            writer.writerows([("Start", "End", "Label"), *rng.sample(rows, len(rows))])
        assert round_labels(read_label_csv(tmp_path / "l.csv", KNOWN)) == round_labels(expected)


def test_mutated_files_yield_valid_labels_or_a_one_line_error(parse_text):
    rng, error_count = random.Random(1), 0
    for _ in range(600):
        text = list(
            rng.choice([dialect for dialect in DIALECTS.values() if isinstance(dialect, str)])
        )
        for _ in range(rng.randrange(1, 4)):
            text[rng.randrange(len(text))] = rng.choice([*'.,;:"\n#e-9 ²٣', "", "9" * 400])
        try:
            assert all(0 <= x.start <= x.end < 1e100 for x in parse_text("".join(text)))
        except UserError as error:
            error_count += 1
            assert "\n" not in str(error)
    assert 100 < error_count < 600


def write_labelled_bag(path):
    label = bags.create_string(Label(EPOCH + 2, EPOCH + 3, "spin").to_json())
    rows = create_ring_rows(frames=create_frames(start=EPOCH))
    return write_bag(path, [*rows, ("/gesture/labels", EPOCH, label)])


def round_labels(labels):
    return [(round(label.start, 2), round(label.end, 2), label.name) for label in labels]


def read_relative_labels(path, **options):
    with open_recording(path) as recording:
        return round_labels(
            find_ground_truth(recording, KNOWN, **options).to_relative_times(recording)
        )


def test_version_1_label_messages_are_readable():
    stored = '{"version": 1, "label": "stop", "start": 1.5, "end": 3, "added_later": 0}'
    assert Label.from_json(stored) == Label(1.5, 3, "stop")
    with pytest.raises(UserError, match="upgrade tofgesture"):
        Label.from_json(stored.replace('n": 1', 'n": 2'))
    for text in ("stop", "[]", stored.replace("3", "NaN"), stored.replace('"stop"', "1")):
        with pytest.raises(UserError, match="is not a label"):
            Label.from_json(text)


@pytest.mark.parametrize("name", ["bag.labels.csv", "bag.csv", "bag/labels.csv"])
def test_a_label_file_overrides_the_labels_topic(tmp_path, name):
    bag = write_labelled_bag(tmp_path / "bag")
    assert read_relative_labels(bag) == [(2, 3, "spin")]
    (tmp_path / name).write_text("1,2,stop")
    assert read_relative_labels(bag) == [(1, 2, "stop")]


def test_two_label_files_are_ambiguous(tmp_path):
    bag = write_labelled_bag(tmp_path / "bag")
    (bag / "bag.labels.csv").write_text("3,4,spin")
    assert read_relative_labels(bag / "bag.mcap") == [(3, 4, "spin")]
    for name in ("bag.labels.csv", "bag/labels.csv"):
        (tmp_path / name).write_text("1,2,stop")
    with pytest.raises(UserError, match="both label"):
        read_relative_labels(bag)


def test_the_labels_topic_is_selected_by_namespace(tmp_path):
    rows = create_ring_rows("/left/tof/frames", frames=create_frames(start=EPOCH)) + [
        (
            f"/{side}/gesture/labels",
            EPOCH,
            bags.create_string(Label(EPOCH, EPOCH + 1, name).to_json()),
        )
        for side, name in (("left", "Come here"), ("right", "spin"))
    ]
    assert read_relative_labels(write_bag(tmp_path / "bag", rows)) == [(0, 1, "come_here")]


@pytest.mark.parametrize(
    "times",
    ["2,3", "0:02,0:03", "502,503", f"{EPOCH + 2},{EPOCH + 3}", "1700000002000000000,1700000003.0"],
)
def test_times_may_be_relative_or_on_either_clock(tmp_path, times):
    ring_rows = create_ring_rows(frames=create_frames(start=500))
    rows = [(topic, t - 500 + EPOCH, message) for topic, t, message in ring_rows]
    (tmp_path / "bag.labels.csv").write_text(f"{times},stop")
    assert read_relative_labels(write_bag(tmp_path / "bag", rows)) == [(2, 3, "stop")]


def test_ambiguous_or_out_of_range_times_are_rejected(tmp_path):
    write_ring_csv(
        ring := tmp_path / "ring.csv", create_frames(start=4, pause_frames=45), RingGeometry()
    )
    (tmp_path / "ring.labels.csv").write_text("6,7,stop")
    with pytest.raises(UserError, match="--label-times relative or absolute"):
        read_relative_labels(ring)
    assert read_relative_labels(ring, times="relative") == [(6, 7, "stop")]
    assert read_relative_labels(ring, times="absolute") == [(2, 3, "stop")]
    (tmp_path / "ring.labels.csv").write_text("6,7,stop\n00:12:00,00:12:02,spin")
    with pytest.raises(UserError, match=r"spin at 720\.00 s is outside"):
        read_relative_labels(ring)


@pytest.mark.parametrize(
    "rows",
    [
        "01:05:00,01:07:00,stop",
        "1:05:00,01:07.5,stop",
        "0:00:10,0:00:12,spin\n0:00:58,01:05:00,stop",
    ],
)
def test_minutes_that_a_spreadsheet_saved_as_hours_are_ambiguous(tmp_path, rows):
    (tmp_path / "labels.csv").write_text(f"start,end,label\n{rows}")
    with pytest.raises(UserError, match=r"ambiguous.* saves 1:05 .* as 65 or 3900"):
        read_label_csv(tmp_path / "labels.csv")


def test_other_cells_with_seconds_disambiguate_a_whole_minute(tmp_path):
    (tmp_path / "labels.csv").write_text("01:05:00,01:05:02,stop")
    assert read_label_csv(tmp_path / "labels.csv") == [Label(3900, 3902, "stop")]
