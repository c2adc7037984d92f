#!/bin/sh
# The arguments are without_openmp.c's two executables. Only the executor may differ.
set -eu
default=$("$1") without=$("$2")
echo "$default; $without"
test "$default" = "openmp ${without#pool }"
