"""Dumps a run's tensors, and finds and explains where a device's differ from them."""
