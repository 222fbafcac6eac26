"""Numbers and JSON files as people type them: each is read rightly or refused."""

from pathlib import Path

import numpy as np
import pytest

import opreg
from opreg.cli.words import whole_number
from support.commands import printed, refusal

COMPARE = ["compare", "m.opreg", "-i", "in.npz", "--against", "device.npz"]
GOOD = '{"scale": [0.5, 0.25], "zero_point": 128, "axis": 1.0}'


@pytest.fixture
def device():
    x = opreg.input("x", (1, 2))
    opreg.Graph([x], {"y": x + 1}).save("m.opreg")
    np.savez("in.npz", x=np.float32([[1, 2]]))
    np.savez("device.npz", é=np.uint8([[132, 140]]))
    Path("names.json").write_text('{"é": "y"}', "utf-8")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_editors_save_it(device, encoding):
    Path("names.json").write_text('{\n"é": "y"\n}\n', encoding, newline="\r\n")
    Path("scales.json").write_text(f'{{"é": {GOOD}}}', encoding)
    printed(*COMPARE, "--names", "names.json", "--quantization", "scales.json")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'{{"y": {GOOD}, "y": {GOOD}}}', "the key 'y' twice"),
        ('{"y": {"scale": 1, "zero_point": 0, "scale": 2}}', "the key 'scale' twice"),
        (f'{{"y": {GOOD}, "é": {GOOD}}}', "a second entry for the tensor 'y'"),
        ('{"y": {"scale": true, "zero_point": 0}}', "scale needs a finite number"),
        ('{"y": {"scale": 1, "zero_point": 0, "axis": 0.5}}', "an integer axis"),
        ('{"y": {"scale": 1, "zero_point": 0, "axis": Infinity}}', "an integer axis"),
    ],
)
def test_doubtful_scales_are_refused(device, text, message):
    Path("scales.json").write_text(text, "utf-8")
    assert message in refusal(*COMPARE, "--names", "names.json", "--quantization", "scales.json")


@pytest.mark.parametrize(("text", "number"), [("1,000,000", 10**6), (" 1 000", 1000), ("1_0", 10), ("8 GB", 2**33)])
def test_separators_group_digits(text, number):
    assert whole_number(text, "n") == number


@pytest.mark.parametrize("text", ["1,5G", "2,3", "2 3", "1,0000"])
def test_other_separators_are_refused(text):
    with pytest.raises(opreg.ArgumentError, match="whole number"):
        whole_number(text, "n")
