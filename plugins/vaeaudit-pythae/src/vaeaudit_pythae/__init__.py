"""A vaeaudit adapter for the folders that pythae saves. pythae is imported only to load one."""

from vaeaudit_pythae.adapter import PythaeVAE

__all__ = ["PythaeVAE"]
