"""Gradients."""

from opreg_ops.grad.pool import *
