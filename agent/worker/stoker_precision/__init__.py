"""Prepares an FP32 ONNX model for FP16 or INT8. It needs numpy, onnx and onnxruntime, but no GPU."""
