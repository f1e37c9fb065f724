"""The PyTorch examples, as a user runs them."""

import re
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1]


def run(example):
    return subprocess.check_output([sys.executable, PACKAGE / "examples" / example], text=True, timeout=600)


def test_training_learns_and_storing_loses_nothing():
    before, after, stored = map(float, re.findall(r"([\d.]+)%", run("train.py")))
    assert before < 30 and after > 85
    assert stored == after


def test_two_shards_give_the_bytes_of_the_whole():
    assert run("shard.py").splitlines() == [
        "codes: the 32768 bytes of a shard are those of the whole",
        "scales: the 4096 bytes of a shard are those of the whole",
    ]
