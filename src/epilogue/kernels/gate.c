/* The step of a gated epilogue that joins the two halves of the sums. */
#include "epilogue/kernels/passes.h"
#include "simd/activation.h"

struct gating {
    int64_t m, n;
    struct view gates, values, out;
    real low, high;
};

INLINE void gate_rows(mulacc_activation activation, const struct gating *g) {
    const vec low = v_splat(g->low), high = v_splat(g->high);
    const int64_t m = g->m, n = g->n;
    for (int64_t i = 0; i < m; i++) {
        const char *gates = g->gates.data + i * g->gates.row;
        const char *values = g->values.data + i * g->values.row;
        char *out = g->out.data + i * g->out.row;
        int64_t j = 0;
        for (; j + LANES <= n; j += LANES) {
            const vec gate = v_activate(v_load(gates + j * REAL_BYTES), activation, low, high);
            v_store(out + j * REAL_BYTES, gate * v_load(values + j * REAL_BYTES));
        }
        if (j < n) {
            const vmask mask = v_first((int)(n - j));
            const vec gate =
                v_activate(v_load_part(gates + j * REAL_BYTES, mask), activation, low, high);
            v_store_part(out + j * REAL_BYTES, mask,
                         gate * v_load_part(values + j * REAL_BYTES, mask));
        }
    }
}

/* SiLU is by far the commonest gate, so it has a loop without a switch. */
void PER_VARIANT(epilogue_gate)(const struct epilogue *e, int64_t m, int64_t n, struct view gates,
                                struct view values, struct view out) {
    const struct gating g = {m, n, gates, values, out, (real)e->low, (real)e->high};
    if (e->activation == MULACC_SILU)
        gate_rows(MULACC_SILU, &g);
    else
        gate_rows(e->activation, &g);
}
