"""The library's exporters: what ONNX has natively, and onnxruntime's quirks. All else is decomposed."""
