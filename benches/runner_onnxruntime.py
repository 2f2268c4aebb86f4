"""Runs the forward pass of a medium model in ONNX Runtime, from the file that PyTorch exports."""

import contextlib
from typing import Any

import onnxruntime
import torch

import families
from contenders import FamilyEntry

inference_mode = contextlib.nullcontext


def describe() -> str:
    """Names the version in use."""
    return f"ONNX Runtime {onnxruntime.__version__}"


def prepare_family(entry: FamilyEntry, threads: int) -> Any:
    """Returns a call that has not yet been made."""
    family = families.build(torch, entry.name, entry.rows)
    x = family.batches[0][0]
    exported = torch.onnx.export(family.model, (torch.from_numpy(x),), input_names=["x"])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(exported.model_proto.SerializeToString(), options)
    return lambda: session.run(None, {"x": x})[0]
