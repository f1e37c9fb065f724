"""`DTensor`, FSDP2 and tensor parallelism. The checks are in `two_ranks.py`."""

import json
import subprocess
import sys

import pytest
import two_ranks


@pytest.fixture(scope="module")
def ranks():
    return json.loads(subprocess.check_output([sys.executable, two_ranks.__file__], timeout=900))


@pytest.mark.parametrize("check", [name for name in vars(two_ranks) if name.startswith("check_")])
def test_on_two_ranks(ranks, check):
    for outcomes in ranks:
        assert outcomes[check] is None, outcomes[check]
