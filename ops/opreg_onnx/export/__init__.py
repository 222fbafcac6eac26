"""Turns graphs into ONNX models: `lowering` rewrites each node as ONNX's, and `writer` puts those in a model."""
