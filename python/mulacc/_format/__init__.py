"""Quantised arrays, and conversions between formats."""
