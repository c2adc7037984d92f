"""Helps to test the calls that C serves from a program."""

import sys

from mulacc._repeat import host, operators


def forget_all():
    host.programs.clear()
    host.empty_cache()
    operators._counts.clear()


def learn(call):
    for _ in range(operators.LEARNED_AFTER):
        call()


def runs_no_python(call):
    """Whether the call runs none of the package's Python."""
    entered = []

    def profile(frame, event, _):
        if event == "call" and frame.f_globals["__name__"].startswith("mulacc."):
            entered.append(frame)

    sys.setprofile(profile)
    try:
        call()
    finally:
        sys.setprofile(None)
    return not entered
