/* Makes one call, and aborts unless it kept the promises that hold for every function. */
#include "call.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_WORK = 16 * MIB, MOST_THREADS = 4 };

const mulacc_context *context;
const mulacc_options *options;
mulacc_choice *choice;

static struct state {
    mulacc_context *made[2];
    int allocations_left;
    mulacc_options wanted;
    bool is_crowded; /* with more threads than are quick to start */
    bool must_refuse, has_enough_workspace;
    const char *name;
} state;

static struct tally {
    const char *name;
    long calls[2];
} tally[128];

static char stale_message[128];

void require(bool promise, const char *otherwise) {
    if (promise)
        return;
    fprintf(stderr, "FAULT: %s %s. The message is \"%s\"\n", state.name, otherwise,
            mulacc_error_message());
    abort();
}

void before_call(void) {
    (void)mulacc_set_num_threads(-123456789);
    if (!*stale_message)
        snprintf(stale_message, sizeof stale_message, "%s", mulacc_error_message());
    remember_blocks();
}

bool after_call(const char *name, mulacc_status status, bool writes_outputs) {
    const char *message = mulacc_error_message();
    state.name = name;
    require(status >= MULACC_OK && status <= MULACC_ERROR_NO_DEVICE, "gave no status of a CPU");
    if (status) {
        require(*message && strcmp(message, stale_message) != 0, "refused without a message");
        require(blocks_are_intact(false), "refused, but wrote");
        require(!state.has_enough_workspace || !strstr(message, "this call needs"),
                "refused the workspace that its query asked for");
    } else {
        require(!state.must_refuse, "succeeded where it had to refuse");
        if (writes_outputs)
            accept_outputs();
        require(blocks_are_intact(true), "wrote outside its outputs' elements");
    }
    state.must_refuse = state.has_enough_workspace = false;
    struct tally *t = tally;
    while (t->name && t->name != name && strcmp(t->name, name) != 0)
        t++;
    t->name = name;
    t->calls[status != MULACC_OK]++;
    return status == MULACC_OK;
}

void print_tally(void) {
    for (const struct tally *t = tally; t->name; t++)
        printf("%s: %ld succeeded, %ld refused\n", t->name, t->calls[0], t->calls[1]);
}

bool may_run(double work) {
    if (work <= MOST_WORK && smallest_large_operand() == 0 && !state.is_crowded)
        return true;
    return state.must_refuse = !checked_operand_is_large() && spoil_an_output();
}

bool may_copy(void) {
    if (smallest_large_operand() == 0)
        return !state.is_crowded;
    return state.must_refuse = !checked_operand_is_large() && smallest_large_operand() > 0x1p26;
}

void choose_workspace(bool query_succeeded) {
    if (!query_succeeded || choice->workspace_bytes > 8 * MIB || one_in(4))
        return;
    const size_t needed = choice->workspace_bytes, offset = ONE_OF(int, 0, 1, 1, pick(64));
    const size_t size = perturbs() ? ONE_OF(size_t, 0, needed / 2, needed - !!needed) : needed;
    /* One byte past a cache line, a workspace has nothing to spare at its end. */
    mulacc_options with = state.wanted;
    with.workspace = new_workspace(offset, size);
    with.workspace_bytes = size;
    options = copy_of(&with, sizeof with);
    state.has_enough_workspace = size == needed;
}

static void choose_context(mulacc_context **made) {
    mulacc_context_options o = MULACC_CONTEXT_OPTIONS_INIT;
    o.device_type = code(MULACC_DEVICE_CPU);
    o.device_type += o.device_type == MULACC_DEVICE_CUDA; /* the plug-in is not under test */
    o.device_index = code(0);
    o.threads = one_in(32) ? ONE_OF(int, 64, MULACC_MAX_THREADS) : code(pick(MOST_THREADS + 1));
    o.isa = perturbs() ? "sse" : ONE_OF(const char *, NULL, "scalar", "avx2", "avx512", "neon");
    o.disable = perturbs() ? ONE_OF(const char *, "avx", " ,", "avx2,,amx")
                           : ONE_OF(const char *, NULL, NULL, "i8mm",
                                    "avx_vnni avx512_vnni,avx512_bf16 dotprod neon_bf16");
    o.allocate = allocate_exactly;
    o.release = perturbs() ? NULL : release;
    o.user = &state.allocations_left;
    const mulacc_context_options *given = sized(&o, false);
    mulacc_context **created = result(sizeof(void *));
    context = NULL;
    if (one_in(16) || !CALL(mulacc_context_create, given, created))
        return;
    context = *made = *created;
    state.is_crowded |= o.threads > MOST_THREADS;
}

void start_calls(uint32_t likely_flags) {
    state = (struct state){.wanted = MULACC_OPTIONS_INIT};
    state.allocations_left = perturbs() ? pick(8) : -1;
    (void)mulacc_set_num_threads(1 + pick(2));
    choose_context(&state.made[0]);
    state.wanted.flags =
        code((int32_t)(pick(128) & (one_in(2) ? 1 << pick(7) : -1) & likely_flags));
    state.wanted.stream = perturbs() && one_in(4) ? &state : NULL;
    state.wanted.workspace_bytes = perturbs() && one_in(4);
    options = one_in(3) ? NULL : sized(&state.wanted, false);
    state.wanted.flags = options ? state.wanted.flags : 0;
    choice = sized(&(mulacc_choice)MULACC_CHOICE_INIT, true);
}

void perhaps_change_context(void) {
    if (one_in(8))
        choose_context(&state.made[1]);
}

void end_calls(void) {
    for (int i = 0; i < COUNT(state.made); i++)
        mulacc_context_destroy(state.made[i]);
    forget_operands();
    free_blocks();
}
