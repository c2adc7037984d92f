#!/bin/sh
# Times a whole program on mulacc, start-up included, against its twin on OpenBLAS; and the
# loading of the library alone.
set -eu

if [ $# -ne 1 ] || [ ! -x "$1/bench/whole-mulacc" ]; then
    echo "usage: $0 BUILD_DIR, where BUILD_DIR was built with -Dbench=true" >&2
    exit 2
fi
# hyperfine splits its commands at spaces, so the directory's name stays out of them.
CDPATH='' cd -- "$1/bench"

# The twin gets the kernel that mulacc-bench settles on, which is never a fall-back.
setup=$(./mulacc-bench --list --shape 1x1x1)
OPENBLAS_CORETYPE=$(printf '%s\n' "$setup" | sed -n 's/^openblas[^:]*: kernel \([^,]*\),.*/\1/p')
export OPENBLAS_CORETYPE
unset OPENBLAS_L2_SIZE

for size in 8 1024; do
    echo
    echo "Whole programs: one f32 product of size $size (OpenBLAS kernel: $OPENBLAS_CORETYPE)"
    hyperfine --shell=none --warmup 2 --runs 20 "./whole-mulacc $size" "./whole-openblas $size"
done

echo
./load-time ../src/libmulacc.so
