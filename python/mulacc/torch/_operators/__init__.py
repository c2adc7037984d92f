"""mulacc's operators as those of `torch.library`, and the functions that call them.

Dynamo traces the functions, so they may use only PyTorch and this package. The rest of mulacc is
called from an operator's `results` and `compute`, into which it does not look.
"""
