"""Arm Compute Library's ops."""

from opreg_ops.acl import counterparts
from opreg_ops.acl.align import *
from opreg_ops.acl.roi import *
