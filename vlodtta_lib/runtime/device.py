"""The device that networks run on, and their precision."""

from dataclasses import dataclass
from typing import Any

import torch

from vlodtta_lib.errors import UserError
from vlodtta_lib.validation import make_unknown_name_error

PRECISIONS = {"bf16": torch.bfloat16, "fp32": torch.float32, "fp64": torch.float64}
DEVICE_TYPES = ("cpu", "cuda")
GPU_BYTES_PER_IMAGE = 2 << 30
MAX_BATCH_SIZE = 32


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the networks."""
        return PRECISIONS[self.precision]

    @property
    def score_dtype(self) -> torch.dtype:
        """The dtype of boxes, scores, losses and updates: at least fp32, since bf16 has three digits."""
        return torch.promote_types(self.dtype, torch.float32)


def choose_runtime(device: str = "auto", precision: str = "auto") -> Runtime:
    """Resolve a device and a precision. Choosing a GPU turns TF32 off, so that fp32 means IEEE fp32.

    Args:
        device: "cpu", "cuda", "cuda:N", or "auto" for a CUDA GPU if there is one.
        precision: "bf16", "fp32", "fp64", or "auto" for bf16 where the hardware computes it natively.

    Returns:
        The Runtime that detectors and source models take.

    Example:
        detector = DETECTORS["owl-vit"](choose_runtime("cpu", "fp32"))
    """
    if precision != "auto" and precision not in PRECISIONS:
        raise make_unknown_name_error("precision", precision, ["auto", *PRECISIONS])
    torch_device = _resolve_device(str(device))
    if precision == "auto":
        precision = "bf16" if _has_native_bf16(torch_device) else "fp32"
    if torch_device.type == "cuda":
        _disable_tf32()
    return Runtime(torch_device, precision)


def get_default_batch_size(device: torch.device) -> int:
    """Images per detector pass. A CPU gains nothing from a batch; a GPU gets what its free memory holds."""
    if device.type != "cuda":
        return 1
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return min(max(free_bytes // GPU_BYTES_PER_IMAGE, 1), MAX_BATCH_SIZE)


def _resolve_device(device: str) -> torch.device:
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device.partition(":")[0] not in DEVICE_TYPES:
        raise UserError(f"Device {device!r} is not supported. Use 'auto', 'cpu', 'cuda' or 'cuda:N'.")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"Device {device!r} cannot be used ({cause}). Try 'auto' or 'cpu'.") from None


def _has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # The mmdet environment's PyTorch lacks this function, and that back end computes in fp32 only.
    get_capabilities: Any = getattr(torch.cpu, "get_capabilities", dict)
    return bool(get_capabilities().get("avx512_bf16"))


def _disable_tf32() -> None:
    """cuDNN's default rounds the inputs of an fp32 convolution to 10 bits."""
    backends: Any = torch.backends
    for backend in (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul):
        backend.fp32_precision = "ieee"
