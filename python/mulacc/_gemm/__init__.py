"""Matrix products and packed weights."""

from .packed import Packed, pack
from .product import matmul

__all__ = ["Packed", "matmul", "pack"]
