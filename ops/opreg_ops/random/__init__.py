"""Random numbers from a key."""

from opreg_ops.helpers.exports import hide_modules
from opreg_ops.random.distributions import *
from opreg_ops.random.threefry import *

hide_modules(__name__)
