"""Contexts, devices, their streams and their memory, and running a call where its operands are."""
