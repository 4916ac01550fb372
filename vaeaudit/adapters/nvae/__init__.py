"""NVAE (Vahdat and Kautz, 2020) for inference, from checkpoints in the official format."""

from vaeaudit.adapters.nvae.adapter import NVAE

__all__ = ["NVAE"]
