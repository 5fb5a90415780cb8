import pytest
import torch

from vlodtta_lib.errors import UserError
from vlodtta_lib.runtime import device, optimizations


@pytest.mark.parametrize("name", ["mps", "xpu:0", "gpu"])
def test_choose_runtime_refuses_an_unsupported_device_in_one_line(name):
    with pytest.raises(UserError, match=f"^Device '{name}' is not supported[^\n]*$"):
        device.choose_runtime(name)


def test_choose_runtime_leaves_the_allocator_alone(monkeypatch):
    calls = []
    monkeypatch.setattr(optimizations._GLIBC, "mallopt", lambda *arguments: calls.append(arguments))
    device.choose_runtime("cpu")
    assert calls == []
    optimizations.configure_allocator()
    assert len(calls) == 2


def test_choose_runtime_turns_tf32_off_for_a_gpu(monkeypatch):
    monkeypatch.setattr(device, "_resolve_device", torch.device)
    torch.backends.cudnn.conv.fp32_precision = "tf32"  # PyTorch's default
    device.choose_runtime("cpu", "fp32")
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"
    device.choose_runtime("cuda", "fp32")
    assert torch.backends.cudnn.conv.fp32_precision == "ieee"


@pytest.mark.parametrize(("free_gibibytes", "batch_size"), [(1, 1), (9, 4), (79, 32)])
def test_get_default_batch_size_follows_free_gpu_memory(monkeypatch, free_gibibytes, batch_size):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free_gibibytes << 30, 80 << 30))
    assert device.get_default_batch_size(torch.device("cuda")) == batch_size
