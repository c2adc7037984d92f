"""What products and convolutions share: the rules for types, the output and the epilogue."""
