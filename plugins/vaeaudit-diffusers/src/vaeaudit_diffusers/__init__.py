"""A vaeaudit adapter for diffusers' autoencoders. diffusers is imported only to build a model."""

from vaeaudit_diffusers.adapter import DiffusersVAE

__all__ = ["DiffusersVAE"]
