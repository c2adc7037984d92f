/* The gradient of a group norm whose planes would each cost more in bookkeeping than in elements.
 * If its groups are dense rows, it is that of a layer norm whose weights repeat with a period of
 * some rows. The weight is spread out to those, and their sums are at last folded into the
 * channels'. */
#include "nn/training/group_norm.h"

/* These are estimates. */
enum {
    LARGE_PLANE = 128,
    /* Spreading and folding cost as much as a few items. */
    LEAST_ITEMS = 12,
    /* A period's weights and sums stay in L2, and it is long enough to repay a block. */
    LONGEST_PERIOD = 32 * KIB,
    SHORTEST_PERIOD = KIB
};

/* Whether an image is dense, with its channels first or last. */
static bool is_dense(const mulacc_tensor *t, bool channels_last) {
    int64_t stride = 1;
    for (int i = t->rank - 1; i >= 0; i--) {
        const int axis = !channels_last || !i ? i : i == t->rank - 1 ? 1 : i + 1;
        if (t->size[axis] > 1 && t->stride[axis] != stride)
            return false;
        stride *= t->size[axis];
    }
    return true;
}

static bool are_dense(const struct group_norm *p, bool channels_last) {
    for (int i = 0; i < IMAGES; i++)
        if (!is_dense(p->image[i], channels_last))
            return false;
    return true;
}

bool mla_group_rows_suit(const struct group_norm *p) {
    const int64_t *size = p->image[INPUT]->size;
    return p->image[DY] && !p->call.reproducible && size[0] >= LEAST_ITEMS &&
           size[1] * p->plane <= LONGEST_PERIOD &&
           (are_dense(p, false) ? p->plane < LARGE_PLANE
                                : p->params.groups == 1 && are_dense(p, true));
}

/* The f32 elements of a period, as [items, plane, channels]. */
static mulacc_tensor period_at(const struct group_norm *p, void *data) {
    const int64_t channels = p->image[INPUT]->size[1];
    const bool is_first = is_dense(p->image[INPUT], false);
    return (mulacc_tensor){data,
                           MULACC_F32,
                           3,
                           NULL,
                           {p->rows.p.period / p->params.groups, p->plane, channels},
                           {p->plane * channels, is_first ? 1 : channels, is_first ? p->plane : 1}};
}

static int64_t period_bytes(const struct group_norm *p) {
    return round_up(p->rows.p.period * p->group_channels * p->plane * (int64_t)sizeof(float),
                    CACHE_LINE);
}

mulacc_status mla_group_rows_plan(struct group_norm *p) {
    struct slice_gradient_problem *problem = &p->rows.p;
    const int64_t items = p->image[INPUT]->size[0], groups = p->params.groups;
    const int64_t length = p->group_channels * p->plane, rows = items * groups;
    const int64_t period =
        groups * min64(items / LEAST_ITEMS, div_up(SHORTEST_PERIOD, groups * length));
    /* The last period of these views may pass the end, but no row of it past that is ever taken. */
    mulacc_tensor view[IMAGES];
    for (int i = 0; i < IMAGES; i++)
        view[i] = mulacc_dense(p->image[i]->data, p->image[i]->type, 3,
                               (int64_t[]){div_up(rows, period), period, length});
    const mulacc_tensor weight = mulacc_matrix(NULL, MULACC_F32, period, length);
    mla_nn_slices((slots){&view[RESULT], &view[INPUT], &view[DY], [WEIGHT] = &weight}, 1,
                  LOGICAL_UNMERGED, NORMING, &problem->slices);
    problem->slices.kept.count = rows;
    problem->kind = OF_LAYER_NORM;
    problem->eps = p->params.eps;
    problem->period = period;
    p->rows.call = &p->call;
    p->rows.has_sums = p->sums[WEIGHT_SUMS] || p->sums[BIAS_SUMS];
    TRY(mla_plan_norm_parts(&p->rows));
    p->scratch = p->rows.scratch;
    p->scratch.shared_bytes += period_bytes(p);
    p->threads = p->scratch.threads;
    return MULACC_OK;
}

void mla_group_rows_run(struct group_norm *p) {
    const float one = 1;
    const mulacc_tensor absent = scalar_of(&one);
    const mulacc_tensor weights =
        period_at(p, p->scratch.shared + p->scratch.shared_bytes - period_bytes(p));
    copy_tensor(&p->call, p->params.weight ? p->params.weight : &absent, &weights);
    p->rows.p.slices.line[WEIGHT].data = weights.data;
    p->rows.scratch = p->scratch;
    mla_run_norm_parts(&p->rows);
    for (int which = 0; which < SUMS; which++)
        if (p->sums[which])
            mla_merge_norm_parts(&p->rows, which == WEIGHT_SUMS ? DWEIGHT : DBIAS,
                                 period_at(p, NULL), p->sums[which]);
}
