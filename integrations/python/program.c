#include "program.h"

#include <string.h>

#include "result.h"

enum { CACHE_LINE = 64, WIDEST_SCALAR = 16, MOST_BASES = 1 + MOST_OPERANDS + MOST_BUFFERS };

/* The calling conventions of x86-64 and AArch64 give each integer or pointer a 64-bit register or
 * slot, count doubles apart from those, and let a function ignore the last ones of either kind. */
typedef int32_t any_operator(intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t,
                             intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, double, double);

/* NOLINTBEGIN(performance-no-int-to-ptr): A program is words, some of which are addresses. */

/* Makes a buffer that is not on the stack. */
static struct object *next_buffer(const struct host *host, const intptr_t **word) {
    const intptr_t bytes = *(*word)++;
    if (!bytes)
        return mla_next_array(host, word, NULL, 0);
    const intptr_t layout[] = {(intptr_t)host->byte, 1, bytes, 1}, *start = layout;
    struct object *memory = mla_next_array(host, &start, NULL, 0);
    if (!memory)
        return NULL;
    char *data = ((struct array *)memory)->data;
    struct object *array =
        mla_next_view(host, word, data + -(uintptr_t)data % CACHE_LINE, ARRAY_WRITABLE, memory);
    host->python.release(memory);
    return array;
}

static bool next_copy(const struct host *host, const intptr_t **word) {
    struct object *ends[2] = {NULL, NULL};
    for (int i = 0; i < 2 && (i == 0 || ends[0]); i++) {
        void *data = (void *)*(*word)++;
        ends[i] = mla_next_array(host, word, data, ARRAY_WRITABLE);
    }
    const bool copied = ends[1] && !host->python.set_item(ends[0], host->ellipsis, ends[1]);
    host->python.release(ends[0]);
    host->python.release(ends[1]);
    return copied;
}

static bool next_step(const struct host *host, const intptr_t **word, bool keeps_gil) {
    any_operator *function = (any_operator *)*(*word)++;
    if (!function)
        return next_copy(host, word);
    const intptr_t *x = *word;
    double reals[MOST_REALS];
    memcpy(reals, x + MOST_ARGUMENTS, sizeof reals);
    *word += MOST_ARGUMENTS + MOST_REALS;
    void *thread = keeps_gil ? NULL : host->python.unlock();
    const int32_t status = function(x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8], x[9],
                                    x[10], x[11], reals[0], reals[1]);
    if (thread)
        host->python.lock(thread);
    struct object *failure = status ? host->python.new_integer(status) : NULL;
    if (failure) {
        host->python.call(host->check, failure, NULL);
        host->python.release(failure);
    }
    return !status;
}

/* NOLINTEND(performance-no-int-to-ptr) */

/* Runs the program from its image on, once every base but the image exists. */
static struct object *run_image(const struct host *host, const struct counts *program,
                                const intptr_t *word, struct base *bases) {
    intptr_t image[MOST_IMAGE_WORDS]; /* Threads share the program, so each relocates a copy. */
    memcpy(image, word, program->image_words * sizeof *word);
    word += program->image_words;
    for (intptr_t i = 0; i < program->relocations; i++, word += 2)
        image[word[0]] += word[1] ? (intptr_t)bases[word[1]].data : (intptr_t)image;
    for (const intptr_t *step = image + program->first_step; step < image + program->image_words;) {
        if (!next_step(host, &step, program->keeps_gil))
            return NULL;
    }
    return mla_next_result(host, &word, bases);
}

struct object *mla_run_program(const struct host *host, const struct counts *program,
                               const struct key *key) {
    struct base bases[MOST_BASES], *buffers = bases + 1 + key->operand_count;
    _Alignas(WIDEST_SCALAR) char scalars[MOST_BUFFERS][WIDEST_SCALAR];
    for (int i = 0; i < key->operand_count; i++)
        bases[1 + i] = (struct base){key->operands[i].object, key->operands[i].data};
    const intptr_t *word = (const intptr_t *)(program + 1);
    intptr_t made = 0;
    for (; made < program->buffers; made++) {
        if (*word == ON_STACK) {
            buffers[made] = (struct base){NULL, scalars[made]};
            word++;
            continue;
        }
        struct object *array = next_buffer(host, &word);
        if (!array)
            break;
        buffers[made] = (struct base){array, ((struct array *)array)->data};
    }
    struct object *result = made == program->buffers ? run_image(host, program, word, bases) : NULL;
    while (made--)
        host->python.release(buffers[made].object);
    return result;
}
