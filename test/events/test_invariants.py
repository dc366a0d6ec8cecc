"""The six invariants under random faults, and evidence that each guard is needed for them."""

import collections
import json
import math
import re

import numpy as np
import pytest
from events import scripted_graph as scripted
from events.scripted_graph import PALM_SENSOR, PERIOD_S, SENSOR_COUNT

from tofgesture_ros.core.node_settings import ArbiterSettings
from tofgesture_ros.events import arbiter, latch, mute, trigger
from tofgesture_ros.events.event import Event, PalmState
from tofgesture_ros.ring import palms, visibility
from tofgesture_ros.ring.geometry import RingGeometry
from tofgesture_ros.ros import plan
from tofgesture_ros.ros.arguments import Arguments

SEEDS = range(27)
FAULTY_S, CALM_S = 40, 12
DETECTION_S = 1.4
"""How long the heartbeat may take to show a palm or a fault: `SILENT_AFTER_S` and a status."""
MAX_RANGE_M = 0.7
FAULT_DURATIONS_S = {
    "gap": (0.1, 3),
    "slow": (2, 4),
    "cover": (0.5, 5),
    "recognizer stalled": (0.3, 3),
    "recognizer dead": (0.1, 2),
    "arbiter stalled": (0.3, 3),
    "arbiter dead": (0.1, 2),
    "holds delayed": (1, 4),
}
FAULTS = [*FAULT_DURATIONS_S, "jump"]
BEARINGS = RingGeometry(SENSOR_COUNT).bearings.tolist()


class InvariantViolation(AssertionError):
    pass


def check_invariant(name, condition):
    if not condition:
        raise InvariantViolation(name)


class StateMachine:
    """Two people, random faults and user actions, and a model of what each invariant requires."""

    def __init__(self, seed):
        self.rng, self.now = np.random.default_rng(seed), 0.0
        # Each seed aims one fault at the moments when a gesture starts, is published or ends.
        self.stressed_fault, self.is_critical = FAULTS[seed % len(FAULTS)], False
        self.has_limit = seed % 2 == 1
        self.settings = ArbiterSettings(max_range_m=MAX_RANGE_M if self.has_limit else 1.3)
        self.fault_ends, self.cover, self.stamp_offset = collections.defaultdict(float), None, 1e4
        self.recognizer = self.arbiter = self.delivered_holds = None
        self.disk, self.counts = {}, collections.Counter()
        self.palm_start, self.palm_end, self.is_latched, self.is_released = None, -1.0, False, False
        self.spin_start, self.spin_end, self.spin_range = None, -1.0, None
        self.last_latched_time = self.last_reported_time = self.last_hidden_time = -9.0
        self.mute_owners, self.published = set(), set()

    def run(self):
        for tick in range(round((FAULTY_S + CALM_S) / PERIOD_S)):
            self.now = tick * PERIOD_S
            before = self.palm_start
            self.move_people()
            is_deciding = self.spin_range and round((self.now - self.spin_start) / PERIOD_S) == 9
            self.is_critical |= self.palm_start != before or bool(is_deciding)
            if self.now < FAULTY_S:
                self.inject_faults()
            self.is_critical = False
            self.restart_processes()
            self.step_recognizer(tick)
            if self.arbiter and not self.is_active("arbiter stalled"):
                self.act_as_user()
                self.step_arbiter()
        heartbeat = self.arbiter.core.get_heartbeat(self.now, BEARINGS)
        check_invariant("liveness", heartbeat["ready"] and not heartbeat["stop_held"])
        check_invariant("liveness", not heartbeat["blind"])
        return self.counts

    def draw(self, rate_hz):
        return self.rng.random() < rate_hz * PERIOD_S

    def draw_fault(self, fault):
        is_aimed = self.is_critical and fault == self.stressed_fault
        return self.draw(0.015) or (is_aimed and self.rng.random() < 0.5)

    def is_active(self, fault):
        return self.now < self.fault_ends[fault]

    def inject_faults(self):
        for fault, durations in FAULT_DURATIONS_S.items():
            if self.draw_fault(fault):
                self.fault_ends[fault] = self.now + self.rng.uniform(*durations)
                self.cover = (
                    self.rng.choice([0.005, 0.025, np.nan]) if fault == "cover" else self.cover
                )
                if fault == "recognizer dead" and self.rng.random() < 0.5:
                    self.fault_ends["arbiter dead"] = self.fault_ends["holds delayed"] = (
                        self.now + 1
                    )
                    self.fault_ends["holds delayed"] += 3
        if self.draw_fault("jump"):
            self.stamp_offset += self.rng.choice([-3600, -2, 2, 3600])
        if self.recognizer and self.draw(0.1):
            self.recognizer.core.set_geometry(
                RingGeometry(SENSOR_COUNT, self.rng.uniform(0.04, 0.06))
            )

    def move_people(self):
        if self.palm_start is not None and self.now > self.palm_end:
            self.palm_start = None
        # The pause lets a hold end, so that each palm is a stop of its own.
        elif self.palm_end + 2 < self.now < FAULTY_S and self.draw(0.15):
            self.palm_start, self.palm_end = self.now, self.now + self.rng.uniform(1.5, 5)
            self.is_latched = self.is_released = False
        if self.spin_range and self.now > self.spin_end:
            self.spin_range = None
        elif self.now > self.spin_end + 1 and self.draw(1):
            self.spin_start, self.spin_end = self.now, self.now + self.rng.uniform(1, 9)
            self.spin_range = self.rng.choice([0.3, 0.55, 0.55, 0.9])

    def restart_processes(self):
        if self.is_active("recognizer dead"):
            self.recognizer = None
        elif not self.recognizer:
            self.recognizer = scripted.RecognizerProcess(str(self.now), self.rng.uniform(-99, 99))
            self.delivered_holds = None
        if self.is_active("arbiter dead"):
            self.arbiter = None
        elif not self.arbiter:
            self.arbiter = scripted.ArbiterProcess(self.settings, self.disk, self.now)
            self.fault_ends["arbiter stalled"] = 0

    def step_recognizer(self, tick):
        is_sent = not self.is_active("gap") and not (self.is_active("slow") and tick % 8)
        is_covered = self.is_active("cover")
        if self.recognizer and is_sent:
            cover = self.cover if is_covered else None
            panorama = scripted.draw_panorama(self.now, self.palm_start, self.spin_range, cover)
            truth = self.palm_start, self.spin_start
            frame = scripted.create_frame(self.now, self.stamp_offset, *truth, panorama)
            self.recognizer.frames.append((self.now, frame))
        if self.recognizer and not self.is_active("recognizer stalled"):
            messages = list(self.recognizer.process_queue(self.now))
            if self.arbiter:
                self.arbiter.messages += messages
        if is_covered or self.is_active("slow"):
            self.last_hidden_time = self.now

    def act_as_user(self):
        core = self.arbiter.core
        for owner in (mute.USER, "record", "doctor"):
            is_set = owner in self.mute_owners
            if self.draw(0.4 if is_set else 0.03):
                self.mute_owners ^= {owner}
                core.set_mute(owner, not is_set, self.now)
        for owner in self.mute_owners - {mute.USER}:
            if owner in core.mute.owners:
                core.set_mute(owner, True, self.now)
        if self.now < FAULTY_S and self.draw(0.02):
            core.latch.release()
            self.is_released, self.last_latched_time = True, -9.0

    def step_arbiter(self):
        revision = self.arbiter.core.latch.revision
        for event in self.arbiter.process_queue(self.now):
            self.check_event(event)
        self.is_critical |= self.arbiter.core.latch.revision != revision
        if self.draw(0.5):
            swipe = Event("swipe_up", True, 1, "camera", self.now, self.now)
            if not self.arbiter.core.process_event(swipe, self.now):
                check_invariant("limit", not self.has_limit)
                self.check_motion_is_allowed()
        self.arbiter.save_state()
        self.check_heartbeat(self.arbiter.core.get_heartbeat(self.now, BEARINGS))
        holds = self.arbiter.get_holds()
        if (
            self.recognizer
            and holds != self.delivered_holds
            and not self.is_active("holds delayed")
        ):
            self.recognizer.receive_holds(holds)
            self.delivered_holds = holds

    def check_event(self, event):
        frame_time, palm_id, spin_id = json.loads(event.frame_id)
        gesture = event.label, spin_id if event.motion else palm_id
        is_after_release = self.is_released and not event.motion
        check_invariant("once", gesture not in self.published or is_after_release)
        self.published.add(gesture)
        self.is_critical = True
        self.counts[event.label] += 1
        if event.motion:
            check_invariant("fresh", self.now - frame_time <= self.settings.stale_s + 1e-6)
            check_invariant("limit", event.range <= self.settings.max_range_m)
            self.check_motion_is_allowed()
            if palm_id is not None and not self.is_released:
                visible_s = frame_time - max(palm_id, self.last_hidden_time)
                check_invariant("stop is heard", visible_s < DETECTION_S)

    def check_motion_is_allowed(self):
        check_invariant("mute", not self.mute_owners)
        check_invariant("hold", self.now - self.last_latched_time >= self.settings.hold_off_s)

    def check_heartbeat(self, heartbeat):
        check_invariant("mute", set(heartbeat["mute_owners"]) == self.mute_owners)
        is_up = self.palm_start is not None and not self.is_released
        if is_up and self.is_latched:
            check_invariant("hold", heartbeat["stop_held"] and self.arbiter.core.latch.palms)
            self.last_latched_time = self.now
        if self.now - self.last_latched_time < self.settings.hold_off_s:
            check_invariant("hold", heartbeat["stop_held"])
        self.is_latched |= ("stop", self.palm_start) in self.published
        is_blind = BEARINGS[PALM_SENSOR] in heartbeat["blind"]
        if not is_up or heartbeat["stop_held"] or is_blind or not heartbeat["ready"]:
            self.last_reported_time = self.now
        unreported_s = self.now - max(self.last_reported_time, self.palm_start or 0)
        check_invariant("stop is heard", unreported_s <= DETECTION_S)


def run_state_machine(seed, monkeypatch):
    # The detector either recognises a raised palm, or only suspects it.
    detector = scripted.create_scripted_detector(0.95 if seed % 4 < 3 else 0.5)
    monkeypatch.setattr(visibility, "load_palm_detector", lambda: detector)
    return StateMachine(seed).run()


def find_violation(seed, monkeypatch):
    try:
        run_state_machine(seed, monkeypatch)
    except InvariantViolation as violation:
        return str(violation)
    return ""


def check_random_plan(seed, video):
    rng = np.random.default_rng(seed)
    words = [["sim:=true"], [f"camera:={video}"], ["port:=/dev/ttyX"], []][seed % 4]
    words += ["max_range_m:=0.5"] * rng.integers(2)
    nodes = (planned := plan.create_plan(Arguments.parse(words))).nodes
    check_invariant("live sensors", (planned.namespace == "/") == (seed % 4 > 1))
    check_invariant("limit", ("max_range_m:=0.5" in words) == ("max_range_m" in nodes["arbiter"]))


def test_the_invariants_hold_under_random_faults(monkeypatch):
    counts = sum((run_state_machine(seed, monkeypatch) for seed in SEEDS), collections.Counter())
    assert counts["stop"] > 2 * len(SEEDS), "a graph that publishes nothing would also pass"
    assert counts["spin"] > 2 * len(SEEDS)


def close_unless_present(self, palm, update=latch.StopLatch.update):
    update(self, palm) if palm.state == PalmState.PRESENT else self._close(palm.id)


def lift_every_mute(self, owner, muted, now, set_owner=mute.Mute.set_owner):
    for name in [owner] if muted else self.owners:
        set_owner(self, name, muted, now)


def release_on_unmute(self, owner, muted, now, set_mute=arbiter.Arbiter.set_mute):
    set_mute(self, owner, muted, now)
    if not muted:
        self.latch.release()


def create_constant(value):
    return lambda *_: value


GUARDS = {
    "restart duplicates": (
        arbiter.Arbiter,
        "_continues_across_restart",
        create_constant(False),
        "once",
    ),
    "latched palm duplicates": (
        arbiter.Arbiter,
        "_is_latched_palm",
        create_constant(False),
        "once",
    ),
    "recovery after a break": (trigger, "_RECOVERY_AFTER_BREAK_S", -9, "once"),
    "message age": (arbiter._Source, "get_age", create_constant(0.0), "fresh"),
    "silent source": (arbiter, "SILENT_AFTER_S", math.inf, "stop is heard"),
    "blind sensors": (
        visibility.VisibilityMonitor,
        "get_blind_sensors",
        create_constant([]),
        "stop is heard",
    ),
    "covered sensors": (visibility, "COVERED_M", 0, "stop is heard"),
    "palm search": (visibility, "CANDIDATE_SCORE", 2, "stop is heard"),
    "unknown palms": (latch.StopLatch, "update", close_unless_present, "hold|once"),
    "occlusion": (palms.PalmTracker, "_can_observe", create_constant(True), "hold"),
    "stored state": (arbiter.ArbiterState, "from_dict", create_constant(None), "hold|once"),
    "clock jumps": (arbiter, "_MAX_STATUS_INTERVAL_S", math.inf, "hold"),
    "resumed tracks": (latch.TrackTable, "synchronize", create_constant([]), "liveness|once"),
    "mute owners": (mute.Mute, "set_owner", lift_every_mute, "mute"),
    "separate release": (arbiter.Arbiter, "set_mute", release_on_unmute, "hold|stop is heard"),
    "limits": (arbiter.Arbiter, "_get_limit_violation", create_constant(None), "limit"),
    "camera limits": (ArbiterSettings, "withholds_camera", False, "limit"),
}


FIRST_FAULTS = {
    "latched palm duplicates": "recognizer dead",
    "message age": "recognizer stalled",
    "clock jumps": "jump",
}
"""The seeds that stress these faults run first, which saves time."""


@pytest.mark.parametrize("guard", GUARDS)
def test_an_invariant_breaks_without_each_guard(guard, monkeypatch):
    owner, name, replacement, invariant = GUARDS[guard]
    monkeypatch.setattr(owner, name, replacement)
    seeds = sorted(SEEDS, key=lambda seed: FAULTS[seed % len(FAULTS)] != FIRST_FAULTS.get(guard))
    assert any(re.fullmatch(invariant, find_violation(seed, monkeypatch)) for seed in seeds)


@pytest.mark.parametrize("is_guarded", [True, False])
def test_only_live_sensors_are_planned_in_the_root_namespace(tmp_path, monkeypatch, is_guarded):
    (video := tmp_path / "take.mp4").touch()
    if is_guarded:
        for seed in SEEDS:
            check_random_plan(seed, video)
    else:
        monkeypatch.setattr(plan, "_resolve_namespace", create_constant(("/", "")))
        with pytest.raises(InvariantViolation, match="live sensors"):
            check_random_plan(0, video)
