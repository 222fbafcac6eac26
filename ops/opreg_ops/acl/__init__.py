"""Arm Compute Library's ops."""

from opreg_ops.acl.align import *
from opreg_ops.acl.roi import *
from opreg_ops.helpers.exports import hide_modules

hide_modules(__name__)
