"""What the namespaces share: fields, shape arithmetic, dtypes and the phrases of decompositions. No tuned code."""
