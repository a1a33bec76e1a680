"""The device and the threads that torch trains on."""

import os

import torch
from threadpoolctl import threadpool_limits

from clickprior.errors import InputError


def use_device(device: str) -> None:
    if device != "cpu" and not (device.startswith("cuda") and torch.cuda.is_available()):
        raise InputError(
            f"--device {device}: this torch has no such device. Use cpu, or cuda with a CUDA build of torch."
        )
    if device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    # A step is hundreds of small operations, and waking a second thread for each costs more than it saves.
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)
        threadpool_limits(1, "blas")
