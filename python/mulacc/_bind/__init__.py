"""Bound calls, and the tracer that refuses the steps which a run would not repeat."""
