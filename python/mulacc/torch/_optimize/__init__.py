"""`optimize`, which docs/dev/optimize.md explains."""

from .model import optimize
from .stored import restore

__all__ = ["optimize", "restore"]
