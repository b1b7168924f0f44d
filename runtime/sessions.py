"""onnxruntime sessions, on the device that was asked for and no other."""

import contextlib
import ctypes
import io
import sys
from typing import Any

import onnxruntime as ort

from skysift.schemas.errors import DeviceError, ModelError, first_line

CUDA = "CUDAExecutionProvider"
CUDA_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}
"""TF32 would move margins by a thousandth, and with them the votes near a threshold."""
FATAL_ONLY = 4


def why_no_cuda() -> str | None:
    """Checked before onnxruntime is asked, which would print pages about missing libraries."""
    if CUDA not in ort.get_available_providers():
        return "this build of onnxruntime has no CUDA provider"
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed"
    return "the NVIDIA driver finds no GPU" if driver.cuInit(0) else None


def open_session(graph: bytes, cuda: bool = False) -> Any:
    """A session of one thread: callers fill the cores with tiles, which scales better."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = FATAL_ONLY
    options.enable_mem_pattern = False  # it would plan, and keep, a block for every batch size
    if not cuda:
        try:
            return ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's exceptions share no base
            raise ModelError(f"The model is damaged: {first_line(error)}") from error
    if reason := why_no_cuda():
        raise DeviceError(f"CUDA cannot be used: {reason}.")
    ort.set_default_logger_severity(FATAL_ONLY)
    remedy = 'In a clone of skysift, run: pip install ".[cuda]"'
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            ort.preload_dlls()
            session = ort.InferenceSession(graph, options, providers=[(CUDA, CUDA_OPTIONS)])
    except Exception as error:
        raise DeviceError(f"CUDA cannot be used: {first_line(error)}. {remedy}") from error
    if CUDA not in session.get_providers():
        raise DeviceError(f"CUDA cannot be used: its libraries did not load. {remedy}")
    session.disable_fallback()
    return session
