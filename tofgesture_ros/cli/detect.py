"""`tofgesture detect`: the gestures in recordings."""

import argparse
import json
import math
import sys

from tofgesture_ros.core.errors import BAD_INPUT, UserError
from tofgesture_ros.events.event import Event
from tofgesture_ros.recordings.arguments import (
    add_pipeline_options,
    open_selected_recording,
    read_pipeline_parameters,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the verb's arguments."""
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="bags, ring CSVs, videos or directories of frames"
    )
    parser.add_argument("--json", action="store_true", help="print each event as a line of JSON")
    add_pipeline_options(parser)


def run(arguments: argparse.Namespace) -> int:
    """Print the events; one unreadable file does not hide the others' results."""
    from tofgesture_ros.pipeline import Pipeline
    from tofgesture_ros.recordings.frames import print_over_progress, read_with_progress
    from tofgesture_ros.recordings.ground_truth import exclude_label_files

    parameters = read_pipeline_parameters(arguments)
    event_count = file_count = failure_count = 0
    for file in exclude_label_files(arguments.files):
        pipeline = Pipeline(parameters)
        try:
            with open_selected_recording(file, arguments, pipeline.geometry) as recording:
                for time, item in read_with_progress(recording):
                    for event in pipeline.step(item):
                        event_count += 1
                        as_json = json.dumps({**event.to_dict(), "file": file, "time": time})
                        line = as_json if arguments.json else _format_event(file, time, event)
                        print_over_progress(line)
                file_count += 1
                if recording.damage:
                    raise UserError(recording.warning)
                if faults := pipeline.describe_faults():
                    raise UserError(f"{file}: {faults}")
        except UserError as error:
            failure_count += 1
            print(f"error: {error}", file=sys.stderr)
    if file_count:
        print(f"{event_count} gesture(s) in {file_count} file(s)", file=sys.stderr)
    return BAD_INPUT if failure_count else 0


def _format_event(file: str, time: float, event: Event) -> str:
    line = f"{file}  {time:9.2f} s  {event.label:<11}  confidence {event.confidence:.2f}"
    if event.bearing is not None:
        line += f"  bearing {math.degrees(event.bearing):4.0f} deg  range {event.range:.2f} m"
    return line
