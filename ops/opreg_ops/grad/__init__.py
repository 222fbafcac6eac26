"""Gradients."""

from opreg_ops.grad.indexing import *
from opreg_ops.grad.losses import *
from opreg_ops.grad.pool import *
