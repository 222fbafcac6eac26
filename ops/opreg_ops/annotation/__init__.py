"""Relay's annotations, which pass their input on."""

from opreg_ops.annotation.hints import *
from opreg_ops.annotation.schemas import *
from opreg_ops.helpers.exports import hide_modules

hide_modules(__name__)
