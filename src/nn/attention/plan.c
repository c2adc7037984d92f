/* Chooses attention's method, cuts it into tasks, and lays out their scratch. */
#include "nn/attention/plan.h"

#include "gemm/gemm.h"

/* These are estimates, and were not fitted on a particular CPU. */
enum {
    /* Up to this many rows would leave most of a micro-panel's lanes idle. Reading a key head costs
     * about as much as computing this many rows more. */
    FEW_ROWS = 8,
    /* For this many rows in a task, copying the keys and values costs 1% of the products. */
    MOST_ROWS = 256,
    /* A task's queries and accumulators may take one part in this many of L2. */
    L2_SHARE = 4,
    /* Tasks differ in length under a causal mask, and several for each thread even that out. */
    TASKS_PER_THREAD = 4,
    /* The keys of few rows are split until there are ENOUGH_TASKS, but a split is long enough to
     * repay its merge. Splits decide bits, so they do not depend on the thread count. */
    ENOUGH_TASKS = 64,
    SHORTEST_SPLIT = 10 * KEY_BLOCK,
    /* More multiply-adds than this repay waking a team. */
    TEAM_WORK = 512 * KIB
};

static float *take(char *memory, int64_t *used, int64_t floats) {
    float *start = memory ? (float *)(memory + *used) : NULL;
    *used += round_up(floats * (int64_t)sizeof(float), CACHE_LINE);
    return start;
}

int64_t mla_attention_buffers(const struct attention_problem *p, const struct attention_plan *plan,
                              char *memory, struct attention_buffers *buffers) {
    const int64_t rows = plan->task_rows, at_once = plan->few_rows ? rows : plan->gemm->nr;
    const int64_t longest_row = max64(KEY_BLOCK, max64(p->width, p->value_width));
    int64_t used = 0;
    buffers->queries = take(memory, &used, rows * pitch_of(p->width));
    buffers->accumulators = take(memory, &used, rows * partial_pitch(p->value_width));
    buffers->maximum = take(memory, &used, rows);
    buffers->denominator = take(memory, &used, rows);
    buffers->visible = (int32_t *)take(memory, &used, rows);
    buffers->scores = take(memory, &used, at_once * KEY_BLOCK);
    buffers->keys = take(memory, &used, KEY_BLOCK * pitch_of(p->width));
    buffers->values = take(memory, &used, KEY_BLOCK * pitch_of(p->value_width));
    buffers->mask = take(memory, &used, p->mask.line.data ? at_once * KEY_BLOCK : 0);
    buffers->staging = take(memory, &used, at_once * partial_pitch(longest_row));
    buffers->merged = take(memory, &used, rows * partial_pitch(p->value_width));
    return used;
}

void mla_attention_plan(const struct attention_problem *p, const struct nn_call *call,
                        struct attention_plan *plan) {
    const int64_t rows = p->queries * p->group, key_heads = p->batch * p->key_heads;
    const int64_t widths = p->width + p->value_width, bytes = sizeof(float);
    ASSUME(rows > 0 && key_heads > 0 && p->value_width > 0);
    const double work =
        (double)key_heads * (double)(rows + FEW_ROWS) * (double)p->keys * (double)widths;
    const int threads = work > TEAM_WORK ? mla_context_threads(call->context) : 1;
    /* The two methods sum in different orders, so `reproducible` always takes that of many rows. */
    *plan = (struct attention_plan){
        .kernel = call->kernel,
        .gemm = find_kernel(call->context->cpu.features, MULACC_F32, call->reproducible),
        .few_rows = rows <= FEW_ROWS && !call->reproducible};
    if (plan->few_rows) {
        const int64_t even_split = div_up(p->keys, div_up(ENOUGH_TASKS, key_heads));
        plan->task_rows = rows;
        plan->task_keys = max64(SHORTEST_SPLIT, round_up(even_split, KEY_BLOCK));
        plan->splits = max64(1, div_up(p->keys, plan->task_keys));
        if (plan->splits > 1)
            plan->scratch.shared_bytes =
                key_heads * plan->splits * rows * partial_pitch(p->value_width) * bytes;
    } else {
        const int64_t nr = plan->gemm->nr, micropanels = div_up(rows, nr);
        const int64_t in_cache = call->context->cpu.l2_bytes / L2_SHARE / bytes / widths;
        const int64_t to_share =
            threads > 1 ? key_heads * micropanels / (TASKS_PER_THREAD * (int64_t)threads)
                        : micropanels;
        const int64_t most = max64(1, min64(min64(MOST_ROWS, in_cache) / nr, to_share));
        plan->splits = div_up(micropanels, most);
        plan->task_rows = div_up(micropanels, plan->splits) * nr;
    }
    struct attention_buffers unused;
    plan->scratch.thread_bytes = mla_attention_buffers(p, plan, NULL, &unused);
    plan->scratch.threads = key_heads * plan->splits > 1 ? threads : 1;
}
