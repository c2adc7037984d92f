"""The C binding: the headers' structs and constants, and the library's functions."""
