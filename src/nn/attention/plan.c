/* Chooses attention's methods and kernels, cuts it into tasks, and lays out their scratch. */
#include "nn/attention/plan.h"

#include "nn/attention/multiply.h"

/* These are estimates, and were not fitted on a particular CPU. */
enum {
    /* Reading a key head costs about as much as computing this many rows more. */
    READING_ROWS = 8,
    /* A task's queries and accumulators may take one part in this many of L2. */
    L2_SHARE = 4,
    /* The keys of few rows are split until there are ENOUGH_TASKS, but a split is long enough to
     * repay its merge. Splits decide bits, so they do not depend on the thread count. */
    ENOUGH_TASKS = 64,
    SHORTEST_SPLIT = 10 * KEY_BLOCK,
    /* Two threads cannot share a small odd number of streams from memory evenly. So below this many
     * streams the keys are cut in two, if there are SHORTEST_HALVED of them. */
    MANY_STREAMS = 8,
    SHORTEST_HALVED = 4 * KEY_TILE,
    /* Of one key, a task takes the heads in about this many bytes, so that two tiles fit in L2. */
    TASK_KEY_BYTES = 2 * KIB,
    MOST_TASK_HEADS = 16,
    /* More multiply-adds than this repay waking a team. */
    TEAM_WORK = 512 * KIB
};

static void *take(char *memory, int64_t *used, int64_t words) {
    char *start = memory ? memory + *used : NULL;
    *used += round_up(words * (int64_t)sizeof(float), CACHE_LINE);
    return start;
}

int64_t mla_attention_buffers(const struct attention_problem *p, const struct attention_plan *plan,
                              bool few_rows, char *memory, struct attention_buffers *buffers) {
    const int64_t rows = few_rows ? plan->task_heads * plan->few_rows : plan->task_rows;
    const int64_t at_once = few_rows ? rows : plan->gemm->nr,
                  keys = few_rows ? KEY_TILE : KEY_BLOCK;
    const int64_t width = p->k.width, value_width = p->v.width, word = sizeof(float);
    const int64_t longest_row = max64(KEY_BLOCK, max64(width, value_width));
    int64_t used = 0;
    buffers->queries = take(memory, &used, rows * pitch_of(width));
    buffers->accumulators = take(memory, &used, rows * partial_pitch(value_width));
    buffers->maximum = take(memory, &used, rows);
    buffers->denominator = take(memory, &used, rows);
    buffers->begin = take(memory, &used, rows);
    buffers->end = take(memory, &used, rows);
    buffers->scores = take(memory, &used, at_once * KEY_BLOCK);
    const int64_t addresses = few_rows ? plan->task_heads * KEY_TILE : MOST_PREFETCHES;
    buffers->later = take(memory, &used, addresses * (int64_t)sizeof(char *) / word);
    buffers->keys = take(memory, &used, keys * pitch_of(width));
    buffers->values = take(memory, &used, keys * pitch_of(value_width));
    buffers->mask = take(memory, &used, p->mask.line.data ? at_once * KEY_BLOCK : 0);
    buffers->staging = take(memory, &used, few_rows ? 0 : at_once * partial_pitch(longest_row));
    buffers->merged = take(memory, &used, rows * partial_pitch(value_width));
    const int64_t parts = few_rows ? 0 : plan->weight_parts;
    buffers->columns = take(memory, &used, parts ? value_width * COLUMN_BYTES / word : 0);
    buffers->lesser_parts = take(memory, &used, max64(0, parts - 1) * at_once * KEY_BLOCK / 2);
    return used;
}

bool mla_attention_needs_team(const struct attention_problem *p, double key_heads, double rows,
                              double keys) {
    return key_heads * (rows + READING_ROWS) * keys * (double)(p->k.width + p->v.width) > TEAM_WORK;
}

int64_t mla_attention_splits(const struct attention_plan *plan, int64_t keys) {
    const int64_t long_ones = keys / SHORTEST_SPLIT;
    if (long_ones > 1)
        return min64(round_up(long_ones, 2), plan->most_splits);
    return keys >= SHORTEST_HALVED ? plan->least_splits : 1;
}

/* A task takes several key heads. They share its bookkeeping, and in any layout it then
 * reads memory as a few long streams. Which blocks are skipped must not depend on how many it
 * takes, so heads with masks of their own stay apart. */
static int64_t heads_in_a_task(const struct attention_problem *p) {
    const int64_t head_bytes = p->k.width * type_bytes(p->k.elements.line.type);
    ASSUME(head_bytes > 0);
    const int64_t most =
        p->mask.head ? 1 : min64(MOST_TASK_HEADS, div_up(TASK_KEY_BYTES, head_bytes));
    const int64_t tasks = div_up(p->key_heads, most);
    ASSUME(tasks > 0);
    return div_up(p->key_heads, tasks);
}

/* Returns the most tasks that there can be. */
static double plan_few_rows(const struct attention_problem *p, struct attention_plan *plan) {
    const double key_heads = (double)p->batch * (double)p->key_heads;
    plan->task_heads = heads_in_a_task(p);
    plan->least_splits = plan->most_splits = 1;
    if (key_heads < ENOUGH_TASKS) {
        const int64_t streams = p->batch * div_up(p->key_heads, plan->task_heads);
        plan->least_splits = streams < MANY_STREAMS && streams % 2 ? 2 : 1;
        plan->most_splits = div_up(ENOUGH_TASKS, p->batch * p->key_heads);
        plan->most_splits = mla_attention_splits(plan, p->keys);
    }
    if (plan->most_splits > 1)
        plan->scratch.shared_bytes = p->batch * p->key_heads * plan->most_splits * plan->few_rows *
                                     partial_pitch(p->v.width) * (int64_t)sizeof(float);
    return key_heads * (double)plan->most_splits;
}

const struct gemm_kernel *mla_attention_bf16_kernel(uint32_t features,
                                                    const struct gemm_kernel *base) {
    for (const struct gemm_kernel *const *row = mla_gemm_kernels; *row; row++) {
        const struct gemm_kernel *k = *row;
        if (k->type == MULACC_BF16 && !(k->features & ~features) && !(k->slow_with & features) &&
            k->nr == base->nr && k->k_unit == 2 && !k->convert_a && !k->store_b && !k->expand &&
            !k->max_m)
            return k;
    }
    return NULL;
}

/* Returns the most tasks that there can be. */
static double plan_many_rows(const struct attention_problem *p, const struct nn_call *call,
                             int threads, struct attention_plan *plan) {
    const struct cpu *cpu = &call->context->cpu;
    const bool ragged = p->query_start.data;
    const int64_t key_heads = (ragged ? 1 : p->batch) * p->key_heads;
    const int64_t nr = plan->gemm->nr, micropanels = div_up(p->queries * p->group, nr);
    const int64_t in_cache =
        cpu->l2_bytes / L2_SHARE / (int64_t)sizeof(float) / (p->k.width + p->v.width);
    const int64_t to_share =
        threads > 1 ? key_heads * micropanels / (TASKS_PER_THREAD * (int64_t)threads) : micropanels;
    const int64_t most = max64(1, min64(min64(MOST_ROWS, in_cache) / nr, to_share));
    const int64_t splits = div_up(micropanels, most);
    plan->task_rows = div_up(micropanels, splits) * nr;
    if (has_shared_mask(p)) {
        const int64_t bytes =
            (ragged ? 1 : p->batch) * p->queries * (int64_t)sizeof(struct query_sight);
        plan->scratch.shared_bytes = max64(plan->scratch.shared_bytes, round_up(bytes, CACHE_LINE));
    }
    if (p->q.line.type == MULACC_BF16 && p->k.elements.line.type == MULACC_BF16 &&
        !call->reproducible)
        plan->bf16 = mla_attention_bf16_kernel(cpu->features, plan->gemm);
    /* Only a matrix unit does three products in bf16 faster than one in f32. */
    if (plan->bf16 && p->v.elements.line.type == MULACC_BF16)
        plan->weight_parts = p->may_round_weights ? 1 : plan->bf16->matrix_steps ? WEIGHT_PARTS : 0;
    return (double)key_heads * (double)(splits + (ragged ? p->batch - 1 : 0));
}

void mla_attention_plan(const struct attention_problem *p, const struct nn_call *call,
                        struct attention_plan *plan) {
    const int64_t rows = p->queries * p->group;
    const bool ragged = p->query_start.data;
    ASSUME(rows > 0 && p->key_heads > 0 && p->k.width > 0 && p->v.width > 0);
    *plan = (struct attention_plan){
        .kernel = call->kernel,
        .gemm = find_kernel(call->context->cpu.features, MULACC_F32, call->reproducible),
        .scratch.threads = 1};
    if (!p->batch)
        return;
    const double rows_of_an_item = (double)rows / (double)(ragged ? p->batch : 1);
    const int threads = mla_attention_needs_team(p, (double)p->batch * (double)p->key_heads,
                                                 rows_of_an_item, (double)p->keys)
                            ? mla_context_threads(call->context)
                            : 1;
    /* The two methods sum in different orders, so `reproducible` always takes that of many rows. */
    if ((ragged || rows <= FEW_ROWS) && !call->reproducible)
        plan->few_rows = min64(rows, FEW_ROWS) / p->group * p->group;
    struct attention_buffers unused;
    double tasks = 0;
    if (plan->few_rows) {
        tasks = plan_few_rows(p, plan);
        plan->scratch.thread_bytes = mla_attention_buffers(p, plan, true, NULL, &unused);
    }
    if (rows > plan->few_rows) {
        tasks += plan_many_rows(p, call, threads, plan);
        plan->scratch.thread_bytes =
            max64(plan->scratch.thread_bytes, mla_attention_buffers(p, plan, false, NULL, &unused));
    }
    plan->scratch.threads = tasks > 1 ? threads : 1;
}
