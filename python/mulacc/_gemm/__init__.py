"""Matrix products and packed weights."""

from .fp8 import pack_fp8
from .grouped import grouped_matmul
from .packed import Packed, PackedStack, pack, pack_blocks
from .product import matmul

__all__ = ["Packed", "PackedStack", "grouped_matmul", "matmul", "pack", "pack_blocks", "pack_fp8"]
