"""The cache of recent transforms' plans."""

import os
import threading

from ._plan import Plan

_MOST_PLANS = 256
_MOST_BYTES = 64 << 20

# Looking a plan up needs no lock.
plans: dict[object, Plan] = {}
_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


def remember(key: object, plan: Plan) -> Plan:
    """Keep `plan`, in place of the oldest ones, and return it."""
    with _lock:
        if plan.nbytes <= _MOST_BYTES:
            plans[key] = plan
        total = sum(kept.nbytes for kept in plans.values())
        while len(plans) > _MOST_PLANS or total > _MOST_BYTES:
            total -= plans.pop(next(iter(plans))).nbytes
    return plan


def cache_info() -> dict[str, int]:
    """Return how many plans are cached, and their bytes: at most 256 and 64 MiB."""
    with _lock:
        return {"plans": len(plans), "bytes": sum(plan.nbytes for plan in plans.values())}


def clear_cache() -> None:
    """Free the cached plans."""
    with _lock:
        plans.clear()
