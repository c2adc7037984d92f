/* The recent plans. A call is kept only if its descriptors say everything about it, so none has
 * packed weights, scales or zero points. */
#include "gemm/recent.h"

#include <string.h>

#include "epilogue/validate.h"

enum {
    /* Every thread of a program has room for these, so they are few and small. */
    KEPT_CALLS = 4,
    KEPT_RANK = 4,
    /* Planning is under a fiftieth of a longer product's time. */
    MOST_MULTIPLICATIONS = 1 << 22
};

/* A tensor, but for its address. An absent one has the rank -1. */
struct layout {
    mulacc_type type;
    int32_t rank;
    int64_t size[KEPT_RANK], stride[KEPT_RANK];
    ptrdiff_t first, end; /* the bytes that it spans, from its address */
};

enum {
    PROBLEM_BYTES =
        offsetof(struct gemm_problem, batch_stride) + (KEPT_RANK - 2) * sizeof(ptrdiff_t[VIEWS])
};

struct kept_call {
    int threads; /* 0 if it is empty */
    uint32_t flags;
    struct cpu cpu;
    mulacc_epilogue scalars;
    struct layout layout[OPERANDS];
    bool swaps; /* Selection has made A and B trade places. */
    struct gemm_plan plan;
    char problem[PROBLEM_BYTES];
};

static _Thread_local struct {
    struct kept_call call[KEPT_CALLS];
    int next;
} recent;

/* The arguments, with the terms apart from the epilogue's scalars. */
struct parts {
    const mulacc_tensor *tensor[OPERANDS];
    mulacc_epilogue scalars;
};

static bool take_apart(const struct gemm_arguments *arguments, struct parts *parts) {
    const mulacc_epilogue *given = arguments->epilogue;
    if (!arguments->a || !arguments->b || !arguments->out ||
        (given && given->struct_size != sizeof *given))
        return false;
    parts->tensor[A] = arguments->a;
    parts->tensor[B] = arguments->b;
    parts->tensor[OUT] = arguments->out;
    if (given)
        memcpy(&parts->scalars, given, sizeof *given);
    else
        parts->scalars = (mulacc_epilogue)MULACC_EPILOGUE_INIT;
    for (int i = 0; i < TERMS; i++) {
        parts->tensor[FIRST_TERM + i] = *term_of(&parts->scalars, i);
        *term_of(&parts->scalars, i) = NULL;
    }
    return true;
}

static bool has_layout(const mulacc_tensor *t, const struct layout *layout) {
    if (!t)
        return layout->rank < 0;
    if (t->rank < 0 || t->rank != layout->rank || t->type != layout->type || t->quantization)
        return false;
    for (int axis = 0; axis < t->rank; axis++)
        if (t->size[axis] != layout->size[axis] || t->stride[axis] != layout->stride[axis])
            return false;
    return true;
}

static bool is_same_cpu(const struct cpu *x, const struct cpu *y) {
    return x->features == y->features && x->l2_bytes == y->l2_bytes && x->l3_bytes == y->l3_bytes &&
           x->cpus_per_l3 == y->cpus_per_l3 && x->prefers_one_stream == y->prefers_one_stream;
}

static bool matches(const struct kept_call *kept, const struct gemm_arguments *arguments,
                    const struct parts *parts) {
    if (kept->threads != arguments->threads || kept->flags != arguments->flags)
        return false;
    for (int i = 0; i < OPERANDS; i++)
        if (!has_layout(parts->tensor[i], &kept->layout[i]))
            return false;
    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-*): -0 and 0 must differ */
    return !memcmp(&kept->scalars, &parts->scalars, sizeof parts->scalars) &&
           is_same_cpu(&kept->cpu, arguments->cpu);
}

/* Whether each operand lies within the address space, and wholly before or after the output. A and
 * B must start apart, since a matrix times its own transpose has another plan. */
static bool has_plain_addresses(const struct layout *layout, const mulacc_tensor *const *tensor) {
    const uintptr_t out = (uintptr_t)tensor[OUT]->data;
    for (int i = 0; i < OPERANDS; i++) {
        if (!tensor[i])
            continue;
        const uintptr_t data = (uintptr_t)tensor[i]->data;
        const uintptr_t first = data + layout[i].first, end = data + layout[i].end;
        if (!data || first > data || end <= data ||
            (i != OUT && end > out + layout[OUT].first && first < out + layout[OUT].end))
            return false;
    }
    return tensor[A]->data != tensor[B]->data;
}

bool mla_gemm_recall(const struct gemm_arguments *arguments, struct gemm_problem *problem,
                     struct gemm_plan *plan) {
    struct parts parts;
    if (!take_apart(arguments, &parts))
        return false;
    const struct kept_call *kept = recent.call, *const end = kept + KEPT_CALLS;
    while (kept < end && !matches(kept, arguments, &parts))
        kept++;
    if (kept == end || !has_plain_addresses(kept->layout, parts.tensor))
        return false;
    /* They are copied, since a host's pool may give this thread another product while it waits. */
    memcpy(problem, kept->problem, PROBLEM_BYTES);
    *plan = kept->plan;
    problem->view[A].data = (kept->swaps ? arguments->b : arguments->a)->data;
    problem->view[B].data = (kept->swaps ? arguments->a : arguments->b)->data;
    for (int i = OUT; i < OPERANDS; i++)
        if (problem->view[i].data) /* Without a `c`, that term is the output. */
            problem->view[i].data = (parts.tensor[i] ? parts.tensor[i] : arguments->out)->data;
    return true;
}

/* Returns whether the tensor, which is valid, can be kept. */
static bool describe(const mulacc_tensor *t, struct layout *layout) {
    layout->rank = -1;
    if (!t)
        return true;
    if (t->rank > KEPT_RANK || t->quantization || t->type == MULACC_PACKED || is_sub_byte(t->type))
        return false;
    *layout = (struct layout){t->type, t->rank, .end = type_bytes(t->type)};
    for (int axis = 0; axis < t->rank; axis++) {
        layout->size[axis] = t->size[axis];
        layout->stride[axis] = t->stride[axis];
        const ptrdiff_t reach = (t->size[axis] - 1) * t->stride[axis] * type_bytes(t->type);
        *(reach < 0 ? &layout->first : &layout->end) += reach;
    }
    return true;
}

void mla_gemm_remember(const struct gemm_arguments *arguments, const struct gemm_problem *p,
                       const struct gemm_plan *plan) {
    const double work = (double)p->batch * (double)p->m * (double)p->n * (double)p->k;
    struct parts parts;
    struct layout layout[OPERANDS];
    if (work == 0 || work > MOST_MULTIPLICATIONS || p->batch_rank > KEPT_RANK - 2 ||
        !take_apart(arguments, &parts))
        return;
    for (int i = 0; i < OPERANDS; i++)
        if (!describe(parts.tensor[i], &layout[i]))
            return;
    if (!has_plain_addresses(layout, parts.tensor))
        return;
    struct kept_call *kept = &recent.call[recent.next];
    recent.next = (recent.next + 1) % KEPT_CALLS;
    kept->threads = arguments->threads;
    kept->flags = arguments->flags;
    kept->cpu = *arguments->cpu;
    kept->scalars = parts.scalars;
    memcpy(kept->layout, layout, sizeof layout);
    kept->swaps = p->view[A].data != arguments->a->data;
    kept->plan = *plan;
    memcpy(kept->problem, p, PROBLEM_BYTES);
}
