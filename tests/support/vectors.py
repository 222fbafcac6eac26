"""Reads the recorded vectors in tests/data."""

import json
from functools import cache

import numpy as np

import opreg
from support.paths import DATA


@cache
def read(name):
    return json.loads((DATA / name).read_text())


def tensor(record):
    if isinstance(record, list):
        return [tensor(item) for item in record]
    return np.array(record["data"], opreg.as_dtype(record["dtype"])).reshape(record["shape"])


def outputs(result):
    return result if isinstance(result, tuple) else (result,)
