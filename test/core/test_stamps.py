import math
import random

import numpy as np
import pytest

from tofgesture_ros.core.stamps import StampRepair

ARRIVALS = [1000.3 + index / 15 for index in range(60)]


def repair_all(stamps):
    repair = StampRepair()
    return [repair.repair_stamp(*pair) for pair in zip(stamps, ARRIVALS, strict=True)]


@pytest.mark.parametrize(
    "corrupt",
    [lambda _: 0.0, lambda _: 77.0, math.floor, lambda time: time // 1 + time % 1 / 1000],
    ids=["zero", "constant", "whole seconds", "microseconds as nanoseconds"],
)
def test_unusable_stamps_become_arrival_times(corrupt):
    assert repair_all(map(corrupt, ARRIVALS))[1:] == ARRIVALS[1:]


@pytest.mark.parametrize("seed", range(20))
def test_usable_stamps_pass_unchanged_across_gaps_and_jumps(seed):
    steps = random.Random(seed).choices([0.03, 0.07, 0.6, 3600, -3600, -0.2], k=len(ARRIVALS))
    stamps = (1e6 + np.cumsum(steps)).tolist()
    assert repair_all(stamps) == stamps


@pytest.mark.parametrize("seed", range(20))
def test_a_temporary_fault_is_bridged_on_the_clock_of_the_stamps(seed):
    rng = random.Random(seed)
    expected = [arrival - 500 for arrival in ARRIVALS]
    stamps, start, count = expected.copy(), rng.randrange(2, 30), rng.randrange(1, 25)
    stamps[start : start + count] = [rng.choice([0.0, stamps[start - 1]])] * count
    assert repair_all(stamps) == pytest.approx(expected)


def test_a_republished_message_keeps_its_stamp():
    repair = StampRepair()
    assert {repair.repair_stamp(5.0, arrival, b"frozen") for arrival in ARRIVALS} == {5.0}
    assert repair.repair_stamp(5.0, 2000.0, b"new") == 2000.0
