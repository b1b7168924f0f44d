"""The activation path on onnxruntime. Nothing here imports torch or Beam."""

import os

# onnxruntime reads this when it is imported, and would otherwise report to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from skysift.runtime.detector import Detector
from skysift.runtime.model import Model

__all__ = ["Detector", "Model"]
