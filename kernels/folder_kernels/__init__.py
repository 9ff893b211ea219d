"""folder's host kernels: arrays in, arrays out. Each has a numba version and a NumPy twin."""

from folder_kernels.buffers import reusing_buffers
from folder_kernels.dispatch import NUMPY, Kernels, Mode
from folder_kernels.domains import KernelError

__all__ = ["NUMPY", "KernelError", "Kernels", "Mode", "reusing_buffers"]
