"""Embedding models: ONNX files, OpenAI-compatible endpoints and Python callables. Heavy imports wait for first use."""

from hotkv.embedding.registry import Embedders

__all__ = ["Embedders"]
