"""The installed package: its wheel, its types and its manual."""

import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import narrowcast
import pytest

USER = """
from typing import assert_type

import narrowcast


class Array: ...


quantized = narrowcast.quantize(Array(), narrowcast.Recipe("mxfp8"), threads=2)
assert_type(quantized.codes, Array)
assert_type(quantized.scales, Array | None)
assert_type(quantized.dequantize(), Array)
assert_type(quantized[2:].to("cpu").groups()[0].column_codes, Array | None)
assert_type(narrowcast.compare(Array())[0].sqnr_db, float)
assert_type(narrowcast.fake_quantize(Array(), "mxfp8"), Array)
# With --strict, a comment that silences nothing is an error too.
narrowcast.quantize(Array(), 8)  # type: ignore[arg-type]
"""
# Reading the frameworks would take most of a minute.
SETTINGS = """
[mypy]
cache_dir = cache
[mypy-torch.*,jax.*,numpy.*,ml_dtypes.*]
follow_imports = skip
follow_imports_for_stubs = true
[mypy-narrowcast.*]
ignore_errors = true
"""


def test_one_wheel_serves_every_python():
    distribution = importlib.metadata.distribution("narrowcast")
    assert "Tag: cp311-abi3-" in distribution.read_text("WHEEL")
    assert distribution.version == narrowcast.__version__


def test_a_type_checker_sees_the_types(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(USER)
    (tmp_path / "mypy.ini").write_text(SETTINGS)
    for command in (
        ["mypy", "--strict", "user.py"],
        ["mypy.stubtest", "--mypy-config-file", "mypy.ini", "narrowcast._native"],
    ):
        subprocess.run([sys.executable, "-m", *command], check=True, cwd=tmp_path)


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{name}.md" for name in ("python", "pytorch", "training", "calibration"))]
)
def test_the_manuals_examples_run(page):
    text = (Path(__file__).parents[2] / page).read_text()
    examples = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert examples
    names = {"__name__": "manual"}
    for example in examples:
        exec(example, names)  # noqa: S102
