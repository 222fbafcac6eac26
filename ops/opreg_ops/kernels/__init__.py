"""NumPy kernels that the ops of every namespace share."""
