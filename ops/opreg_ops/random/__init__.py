"""Random numbers from a key."""

from opreg_ops.random.distributions import *
from opreg_ops.random.threefry import *
