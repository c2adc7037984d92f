"""mulacc for PyTorch's models and tensors. Importing this package imports PyTorch."""

__all__: list[str] = []
