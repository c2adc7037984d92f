#!/usr/bin/env bash
# Times unchanged programs on mulacc's BLAS and on OpenBLAS: Debian's NumPy, and HPL on two MPI ranks.
set -euo pipefail
(($# == 3)) || {
    echo "usage: bench/on-blas.sh numpy|hpl BUILD OPENBLAS_LIBRARY" >&2
    exit 2
}
lapack=/usr/lib/$(uname -m)-linux-gnu/lapack
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# A folder for each side. The reference LAPACK must not bind to the routines inside OpenBLAS.
mkdir "$work"/{mulacc,openblas,openblas-lapack}
ln -s "$(readlink -e "$2/src/compat/blas/libblas.so.3")" "$lapack/liblapack.so.3" "$work/mulacc"
ln -s "$lapack/liblapack.so.3" "$work/openblas"
for name in openblas/libblas openblas-lapack/{libblas,liblapack}; do
    ln -s "$(readlink -e "$3")" "$work/$name.so.3"
done
cd "$work"

time_numpy() {
    local call calls=("solve(a, a)" "cholesky(s)" "qr(a)" "eigh(s)" "svd(a)")
    for call in "${calls[@]}"; do
        echo "import numpy as np; a = np.random.default_rng(0).random((1500, 1500))
s = a + a.T + 1500 * np.eye(1500); np.linalg.$call" >program.py
        hyperfine --style none --runs "${RUNS:-3}" --export-csv times.csv \
            --parameter-list side mulacc,openblas,openblas-lapack \
            'LD_LIBRARY_PATH={side} /usr/bin/python3 program.py'
        awk -F, -v call="$call" 'NR == 2 { ours = $4; printf "%-12s %.2f s", call, ours }
            NR > 2 { printf ", %.2fx %s", $4 / ours, $NF } END { print "" }' times.csv
    done
}

# hpcc has no switch to run HPL alone.
time_hpl() {
    local side
    sed -E 's/^[0-9]+( +Ns)/3000\1/; s/^[0-9]+( +NBs)/192\1/; s/^[0-9]+( +Ps)/1\1/' \
        /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt
    for side in mulacc openblas; do
        rm -f hpccoutf.txt
        LD_LIBRARY_PATH=$work/$side OMP_NUM_THREADS=1 \
            mpirun --allow-run-as-root --oversubscribe -np 2 -x LD_LIBRARY_PATH -x OMP_NUM_THREADS hpcc
        grep -Eq '^\|\|Ax-b.*PASSED' hpccoutf.txt
        echo "$side: residual check passed, $(grep -E '^(HPL_Tflops|StarDGEMM_Gflops)' hpccoutf.txt | xargs)"
    done
}

"time_$1"
