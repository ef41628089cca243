"""Where the work runs, and in which number format."""

import ctypes
import os
import platform
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from teamstack.errors import UsageError
from teamstack.progress import say

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype = torch.float32
    compile: bool = False

    def autocast(self) -> AbstractContextManager[Any]:
        if self.dtype == torch.float32:
            return nullcontext()
        return torch.autocast(self.device.type, self.dtype)

    def scaler(self) -> torch.GradScaler:
        """Scales the loss in float16, and otherwise does nothing."""
        return torch.GradScaler(self.device.type, enabled=self.dtype == torch.float16)

    def place(self, module: nn.Module) -> None:
        """Moves a network to the device, with its convolutions in the order that suits it."""
        module.to(self.device)
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=layout(self.device))


def choose_runtime(device: str = "auto", precision: str = "auto", compile: bool = False) -> Runtime:
    """CUDA, MPS or the CPU, at the fastest precision that the hardware has instructions for."""
    chosen = _choose_device(device)
    if chosen.type == "cuda":
        torch.backends.cudnn.benchmark = True
        if chosen.index is not None:  # Or pinned memory and autocast's checks would start the first GPU as well.
            torch.cuda.set_device(chosen)
    elif chosen.type == "cpu":
        _keep_freed_memory()
    dtype = _fastest_dtype(chosen) if precision == "auto" else getattr(torch, precision)
    return Runtime(chosen, dtype, compile)


def layout(device: torch.device) -> torch.memory_format:
    """Channels last is fastest, but on MPS batch norm's gradients in that order are wrong or raise an error.

    See https://github.com/pytorch/pytorch/issues/175189.
    """
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    # The meta device, on which the tests look for device mistakes, knows no autocast.
    return nullcontext() if device.type == "meta" else torch.autocast(device.type, enabled=False)


def send(array: NDArray[Any], device: torch.device) -> Tensor:
    """Copies to the device without waiting for the work that is queued there."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def collect(batches: Iterable[Tensor]) -> Tensor:
    """``torch.cat``, without keeping the batches.

    Small results that outlive their batch split the heap's large free blocks, and memory then grows with each batch.
    """
    whole, filled = torch.empty(0), 0
    for batch in batches:
        if filled + len(batch) > len(whole):
            earlier, whole = whole, batch.new_empty(2 * (filled + len(batch)), *batch.shape[1:])
            if filled:
                whole[:filled] = earlier[:filled]
        whole[filled : filled + len(batch)] = batch
        filled += len(batch)
    return whole[:filled]


def _choose_device(name: str) -> torch.device:
    gpus = torch.cuda.device_count()
    available = [
        *(["cuda"] if gpus else []),
        *(f"cuda:{index}" for index in range(gpus)),
        *(["mps"] if torch.backends.mps.is_available() else []),
        "cpu",
    ]
    if name != "auto" and name not in available:
        hint = " To choose a GPU, set CUDA_VISIBLE_DEVICES." if name.startswith("cuda:") else ""
        raise UsageError(f"There is no device '{name}' here. Use auto, {', '.join(available)}.{hint}")
    device = torch.device(available[0] if name == "auto" else name)
    if device.type == "cuda":
        _check_gpu(device)
    elif name == "auto" and os.environ.get("CUDA_VISIBLE_DEVICES", "") not in ("", "-1"):
        say(f"Using the {device.type.upper()}: PyTorch {torch.__version__} cannot see the GPU in CUDA_VISIBLE_DEVICES.")
    return device


def _check_gpu(device: torch.device) -> None:
    """The driver counts GPUs that this build of PyTorch cannot use."""
    remedy = 'install a build of PyTorch that suits it (pytorch.org), or use the CPU with CUDA_VISIBLE_DEVICES="".'
    if not torch.cuda.is_available():
        raise UsageError(
            f"There is a GPU, but PyTorch {torch.__version__} cannot start CUDA. "
            f"The driver is probably too old: update it, {remedy}"
        )
    capability, targets = torch.cuda.get_device_capability(device), torch.cuda.get_arch_list()
    if targets and not torch.version.hip and not any(_runs_on(target, capability) for target in targets):
        raise UsageError(
            f"PyTorch {torch.__version__} was built for {', '.join(targets)}, and this GPU has compute capability "
            f"{capability[0]}.{capability[1]}: {remedy}"
        )


def _runs_on(target: str, capability: tuple[int, int]) -> bool:
    """Machine code (sm_80) runs on later minor versions, and PTX (compute_80) on everything later.

    The suffix a ties either to one version, and f to one major version.
    """
    parts = re.fullmatch(r"(sm|compute)_(\d+)([af]?)", target)
    if parts is None:  # An unknown kind of target is no reason to refuse.
        return True
    built = divmod(int(parts[2]), 10)
    if parts[3] == "a":
        return capability == built
    return capability >= built and (capability[0] == built[0] or (parts[1] == "compute" and not parts[3]))


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    # Without these instructions bfloat16 is emulated, and slower than float32.
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def _keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and every step then faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
