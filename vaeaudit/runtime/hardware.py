"""What the machine offers: devices, memory and native number formats."""

from pathlib import Path

import psutil
import torch

from vaeaudit.errors import InputError

# Where a container's memory limit stands, with cgroups 2 and 1.
CONTAINER_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


def choose_device(name: str) -> torch.device:
    """Return the device called `name`; `auto` is a CUDA GPU if there is one, else the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        # Divergences are scored in float64, which some accelerators lack.
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(
            f"The device {name!r} is not present or has no float64. Use auto, cpu, or cuda:N on "
            "a machine with an NVIDIA GPU."
        ) from error
    return device


def has_native_bfloat16(device: torch.device) -> bool:
    """Say whether bfloat16 runs in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def in_bfloat16(device: torch.device, enabled: bool) -> torch.autocast:
    """Return a context in which matrix products and convolutions run in bfloat16."""
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def total_memory() -> int:
    """Return the bytes of main memory, or a container's limit if that is lower."""
    limits = [file.read_text().strip() for file in CONTAINER_LIMITS if file.is_file()]
    return min([psutil.virtual_memory().total, *(int(n) for n in limits if n.isdigit())])


def free_memory(device: torch.device) -> int:
    """Return the bytes that this process can still take on `device`."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    unused = total_memory() - psutil.Process().memory_info().rss
    return max(0, min(psutil.virtual_memory().available, unused))


def require_memory(claimed_bytes: int, what: str) -> None:
    """Refuse, before anything is allocated, a file that claims more than memory holds."""
    memory = total_memory()
    if claimed_bytes > memory:
        raise InputError(
            f"{what} claims {claimed_bytes / 2**30:,.0f} GiB, but this machine has "
            f"{memory / 2**30:.0f} GiB of memory. Check that the file is whole, or use a "
            "larger machine."
        )
