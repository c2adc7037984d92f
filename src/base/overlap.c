/* Whether strided tensors share memory.
 *
 * Comparing spans would refuse two blocks of one matrix, which is how LAPACK calls GEMM. The exact
 * question is whether step[0] x[0] + step[1] x[1] + ... reaches a target with each x in a range.
 * That is hard in general, but trying the largest step first settles real layouts in a few moves.
 */
#include "base/error.h"
#include "base/row_major.h"
#include "base/tensor.h"

enum { SEARCH_MOVES = 4096 }; /* a few tens of microseconds */

struct sum {
    int terms, moves;
    struct term {
        int64_t step, most; /* x is 0 to `most` */
    } term[2 * MULACC_MAX_RANK + 1];
};

/* Keeps the terms in falling order of step, with equal steps merged. */
static void add_term(struct sum *sum, int64_t step, int64_t most) {
    if (step == 0 || most == 0)
        return;
    int at = 0;
    while (at < sum->terms && sum->term[at].step > step)
        at++;
    if (at < sum->terms && sum->term[at].step == step) {
        sum->term[at].most += most;
        return;
    }
    for (int i = sum->terms++; i > at; i--)
        sum->term[i] = sum->term[i - 1];
    sum->term[at] = (struct term){step, most};
}

/* NOLINTNEXTLINE(misc-no-recursion): one level a term */
static bool reaches(struct sum *sum, int first, int64_t target) {
    if (first == sum->terms || target < 0)
        return target == 0;
    int64_t rest = 0;
    for (int i = first + 1; i < sum->terms; i++)
        rest += sum->term[i].step * sum->term[i].most;
    const struct term term = sum->term[first];
    for (int64_t x = min64(term.most, target / term.step);
         x >= 0 && target - x * term.step <= rest && sum->moves++ < SEARCH_MOVES; x--)
        if (reaches(sum, first + 1, target - x * term.step))
            return true;
    return false;
}

static int64_t step_of(const mulacc_tensor *t, int axis) {
    return abs64(broadcast_stride(t, t->rank - 1 - axis));
}

/* Whether two indices meet that first differ on `axis`: by 1 to size - 1 there, and by anything
 * from 1 - size to size - 1 on each later axis. */
static bool collides_on(const mulacc_tensor *t, int axis) {
    int64_t target = -step_of(t, axis);
    if (!target) /* tangled later axes could hide even this from the search */
        return true;
    for (int later = axis + 1; later < t->rank; later++)
        target += step_of(t, later) * (t->size[later] - 1);
    if (target < 0)
        return false;
    struct sum sum;
    sum.terms = sum.moves = 0;
    add_term(&sum, step_of(t, axis), t->size[axis] - 2);
    for (int later = axis + 1; later < t->rank; later++)
        add_term(&sum, step_of(t, later), 2 * (t->size[later] - 1));
    return reaches(&sum, 0, target);
}

__attribute__((noinline)) static mulacc_status search_for_collision(const struct operand *out) {
    const mulacc_tensor *t = out->tensor;
    for (int axis = 0; axis < t->rank && out->begin != out->end; axis++)
        if (t->size[axis] > 1 && collides_on(t, axis))
            return FAIL(MULACC_ERROR_ARGUMENT,
                        "%s overlaps itself: its shape is %s and %s.stride[%d] is %lld", out->name,
                        mla_shape_text(t).text, out->name, axis, (long long)t->stride[axis]);
    return MULACC_OK;
}

mulacc_status mla_check_self_overlap(const struct operand *out) {
    return row_major_elements(out->tensor) ? MULACC_OK : search_for_collision(out);
}

static void add_bytes_of(struct sum *sum, const mulacc_tensor *t) {
    for (int axis = 0; axis < t->rank; axis++) {
        const int64_t step = step_of(t, axis), most = t->size[axis] - 1;
        if (step == 1) /* Adjacent elements may share a byte. */
            add_term(sum, 1, stride_in_bytes(t->type, most));
        else
            add_term(sum, stride_in_bytes(t->type, step), most);
    }
    add_term(sum, 1, type_bytes(t->type) - 1);
}

/* Counts up from one's first byte and down from the other's last, to see if the two can meet. */
__attribute__((noinline)) static bool meet(const struct operand *a, const struct operand *b) {
    struct sum sum = {0};
    add_bytes_of(&sum, a->tensor);
    add_bytes_of(&sum, b->tensor);
    return reaches(&sum, 0, (int64_t)(b->end - 1 - a->begin));
}

INLINE bool overlap(const struct operand *a, const struct operand *b) {
    return a->end > b->begin && b->end > a->begin && meet(a, b);
}

mulacc_status mla_check_disjoint(const struct operand *out, const struct operand *in) {
    if (overlap(out, in))
        return FAIL(MULACC_ERROR_ARGUMENT, "%s overlaps %s; they must share no element", out->name,
                    in->name);
    return MULACC_OK;
}

mulacc_status mla_check_disjoint_or_same(const struct operand *out, const struct operand *in) {
    const mulacc_tensor *o = out->tensor, *i = in->tensor;
    bool same = o->data == i->data && type_bits(o->type) == type_bits(i->type);
    for (int axis = 0; same && out->begin != out->end && axis < o->rank; axis++)
        same = broadcast_stride(o, axis) == broadcast_stride(i, axis);
    if (!same && overlap(out, in))
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "%s overlaps %s; it must be exactly the output or share no element with it",
                    in->name, out->name);
    return MULACC_OK;
}
