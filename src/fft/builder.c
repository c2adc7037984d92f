/* Allocates a program's tables, and assigns the buffers between its steps. */
#include "fft/builder.h"

void *mla_fft_allocate(struct builder *b, int64_t bytes) {
    void *memory;
    bytes = CACHE_LINE + round_up(bytes, CACHE_LINE);
    if (!b->storage || b->status ||
        (b->status = mla_allocate(b->context, "an FFT plan", bytes, &memory)))
        return NULL;
    *(void **)memory = b->storage->newest;
    b->storage->newest = memory;
    b->storage->bytes += bytes;
    return (char *)memory + CACHE_LINE;
}

void mla_fft_release(struct fft_storage storage) {
    for (void *memory = storage.newest, *older; memory; memory = older) {
        older = *(void **)memory;
        storage.allocator.release(storage.allocator.user, memory);
    }
}

const struct fft_kernel *mla_next_fft_kernel(const mulacc_context *context, mulacc_type type,
                                             const struct fft_kernel *after) {
    for (const struct fft_kernel *const *kernel = mla_fft_kernels; *kernel; kernel++) {
        if (after)
            after = *kernel == after ? NULL : after;
        else if ((*kernel)->type == type && !((*kernel)->features & ~context->cpu.features))
            return *kernel;
    }
    return NULL;
}

struct step *mla_add_step(struct builder *b, step_function *run, int64_t out_reals, bool in_place,
                          double cost) {
    struct program *p = b->program;
    ASSUME(p->count < MAX_STEPS);
    p->cost += STEP_CALL_COST + cost * weight_of(b->kernel) * (double)out_reals /
                                    (p->form == LINE ? b->kernel->lanes : 1);
    p->step[p->count] =
        (struct step){.run = run,
                      .kernel = b->kernel,
                      .units = p->form == LINE ? max64(1, out_reals / 2 / UNIT_ELEMENTS) : 1,
                      .in_place = in_place,
                      .out_reals = out_reals};
    return &p->step[p->count++];
}

/* From the end backwards, so that the output itself serves as a buffer where it can. The first step
 * writes there only if it can work in place, since the output may be the input. */
static void assign_line(struct program *p, int64_t out_reals) {
    int8_t to = THE_OUTPUT;
    for (int i = p->count - 1; i > 0; i--) {
        struct step *step = &p->step[i];
        const struct step *before = step - 1;
        const bool fits =
            !before->in_scratch && before->out_reals <= out_reals && (i > 1 || before->in_place);
        step->to = to;
        if (to == THE_OUTPUT)
            to = step->in_place && fits ? THE_OUTPUT : FIRST_BUFFER;
        else if (!step->in_place)
            to = fits ? THE_OUTPUT : to == FIRST_BUFFER ? SECOND_BUFFER : FIRST_BUFFER;
        step->from = to;
    }
    p->step[0].from = THE_INPUT;
    p->step[0].to = to;
}

void mla_assign_buffers(struct program *p, int64_t in_reals, int64_t out_reals) {
    int64_t reals[4] = {p->form == LINE ? 0 : in_reals};
    if (p->form == LINE)
        assign_line(p, out_reals);
    for (int i = 0; i < p->count; i++) {
        struct step *step = &p->step[i];
        if (p->form != LINE) {
            step->from = (int8_t)(i ? step[-1].to : FIRST_BUFFER);
            step->to = (int8_t)(step->from ^ !step->in_place);
        }
        reals[step->to] = max64(reals[step->to], step->out_reals);
    }
    const int64_t bytes = (int64_t)p->kernel->bytes * (p->form == LINE ? 1 : p->kernel->lanes);
    for (int i = 0; i < 2; i++)
        p->buffer_bytes[i] = reals[i] ? odd_lines(reals[i] * bytes) : 0;
}
