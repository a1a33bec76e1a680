"""Everything that starts from a log: reading, replay, backfill, fitting, evaluation and export."""

import os

# Torch's idle threads spin by default, which makes training tens of times slower on a machine that also serves.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
