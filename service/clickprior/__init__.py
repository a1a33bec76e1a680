"""Online click-through-rate scoring from live counts."""

import os

# onnxruntime reads this once, when it is imported, and every way into the package passes through here.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
