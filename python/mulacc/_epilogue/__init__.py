"""What products and convolutions share: the rules for their types, and the epilogue."""
