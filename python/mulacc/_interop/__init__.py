"""What it takes to work beside PyTorch, JAX, CuPy and threadpoolctl."""
