"""Arm Compute Library's ops."""
