/* A validated gather, scatter or top-k. */
#ifndef MLA_NN_INDEX_PROBLEM_H
#define MLA_NN_INDEX_PROBLEM_H

#include "nn/problem.h"

struct indexed_copy {
    enum slot table;  /* X for a gather, and OUTPUT for a scatter */
    int64_t size;     /* of the table's indexed axis */
    ptrdiff_t stride; /* along that axis */
    bool has_negatives;
};

/* The same for row-major operands, with no negative index. The table is `outer` blocks of `size`
 * entries, of n bytes each. The other side has `count` entries for each block. */
struct entry_blocks {
    char *table, *other;
    int64_t outer, size, n;
    const char *indices;
    mulacc_type index_type;
    bool gathers;
    int64_t count;
};

struct nn_call;
struct operand;

/* Checks on the CPU that indices are in a table of this size. It may set `has_negatives` of some
 * that have none. */
mulacc_status mla_nn_check_entries(const struct nn_call *call, const struct operand *indices,
                                   int64_t size, bool *has_negatives);

/* Makes views of a table at entry 0, and of its indices, that have the shape of the other side.
 * That has at most MULACC_MAX_RANK axes. */
void mla_nn_indexed_views(const mulacc_tensor *table, int axis, const mulacc_tensor *indices,
                          mulacc_tensor *entries, mulacc_tensor *index_view);

/* Runs it on the CPU. In `tensor`, the table at entry 0 and the indices in INDEX are views that
 * have the shape of the other side, which is not empty. It cannot fail. */
void mla_nn_indexed_copy(struct nn_call *call, const slots tensor, const mulacc_tensor *indices,
                         const struct indexed_copy *p);

/* Does the same with no plan, if the tensors themselves are row-major and of one type, no index is
 * negative, and the work is for one thread. It says whether it has. */
bool mla_nn_row_major_copy(const struct nn_call *call, const mulacc_tensor *table, int axis,
                           const mulacc_tensor *indices, const mulacc_tensor *other,
                           const struct indexed_copy *p);

/* The top-k kernel reads so many elements at a time: of one line, or of several short ones. */
enum { TOP_K_TILE = 1024 };

struct top_k_problem {
    struct axes others;      /* the loops over the lines */
    struct line line[SLOTS]; /* along a line of X, of the values in OUTPUT, and of INDEX */
    int64_t n, k;
    bool smallest;
};

/* Pruning leaves from k up to this many candidates. An exact cut would take more steps to find. */
static inline int64_t most_kept(int64_t k) { return k + k / 8 + 12; }

/* A thread's scratch is CANDIDATE_ARRAYS arrays of this many words. */
enum { CANDIDATE_ARRAYS = 4 };

static inline int64_t candidate_room(const struct top_k_problem *p) {
    return round_up(min64(p->n, 2 * most_kept(p->k) + TOP_K_TILE), MOST_LANES) + MOST_LANES;
}

#endif
