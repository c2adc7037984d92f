"""Matrix products and packed weights."""

from .packed import Packed, pack, pack_blocks
from .product import matmul

__all__ = ["Packed", "matmul", "pack", "pack_blocks"]
