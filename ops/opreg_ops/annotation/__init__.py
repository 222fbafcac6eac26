"""Relay's annotations, which pass their input on."""

from opreg_ops.annotation.hints import *
from opreg_ops.annotation.schemas import *
