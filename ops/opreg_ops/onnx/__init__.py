"""The ONNX operators whose conventions no other op has."""
