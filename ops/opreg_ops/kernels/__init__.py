"""Tuned NumPy. What an op means is in its decomposition, and `check_op` holds these kernels to that."""
