"""From the arrays that users pass to the structs that the library takes."""
