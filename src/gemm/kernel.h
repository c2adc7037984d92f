/* The contract between the driver and a kernel, which docs/dev/gemm.md explains with drawings.
 * A kernel allocates nothing, starts no thread and decides nothing. All strides are in bytes.
 *
 * A tile is the block of accumulators that a microkernel holds in registers: mr rows by nr columns.
 * A micro-panel is nr columns of B, and a step is one value of k. */
#ifndef MLA_GEMM_KERNEL_H
#define MLA_GEMM_KERNEL_H

#include "gemm/pack/micropanels.h"
#include "runtime/cpu.h"

struct block_format;
struct block_matrix;
struct direct_kernel;

/* ---- The layout of A ---- */

/* How `convert_a` lays out a row of A. */
struct row_form {
    enum row_type {
        ROW_F32,
        ROW_TF32,
        ROW_BF16,
        ROW_U8,    /* the codes, plus 128 if they are s8 */
        ROW_S8,    /* the codes, less 128 if they are u8 */
        ROW_S16,   /* the codes less the zero point; each four in the order 0 2 1 3 */
        ROW_OCTETS /* s8; each eight in the order 0 2 4 6 1 3 5 7, to meet 4-bit codes */
    } type;
    int k_unit;          /* Zeros follow the row, at least up to a multiple of this many steps. */
    int group_shift;     /* If it is not 0, A is float, and is quantised in groups of this size. */
    bool sums;           /* Whether the summaries must hold the sums. */
    ptrdiff_t summaries; /* The offset of an integer row's summary, or of one for each group. */

    /* B's format, if A is quantised for one. Its kernel's convert_a then has room in a row for the
     * steps and a block_summary for each group, and may put them in any order. */
    const struct block_format *blocks;
};

static inline int row_step_bytes(enum row_type type) {
    return type <= ROW_TF32 ? 4 : type == ROW_BF16 || type == ROW_S16 ? 2 : 1;
}

/* What an integer microkernel needs of a row, or of a group of it, to undo the quantisation. */
struct row_summary {
    int32_t sum; /* of the elements, as they are in the row */
    union {
        int32_t zero; /* still to be subtracted from them */
        float scale;  /* of a group */
    };
};

/* The same for a group that meets weights in a block format. */
struct block_summary {
    uint32_t start; /* the bits with which the group's accumulators start */
    float sum;      /* of the group's codes */
    float scale;    /* of the block that it lies in */
};

/* ---- Microkernels ---- */

/* In place of the epilogue's count of terms, this says that each accumulator starts as the first
 * term, and that nothing is added after. Only a base kernel's `multiply` accepts it. */
enum { STARTS_FROM_TERM = -1 };

/* One call of a microkernel, which covers an m by n block with tiles and computes
 *
 *     out = partial + a b
 *
 * It writes nothing outside the block, and `out` may be exactly `partial`. */
struct microkernel_args {
    int64_t m, n, steps;
    const char *a;
    ptrdiff_t a_row, a_step;
    const char *b; /* The columns of a micro-panel are adjacent. */
    ptrdiff_t b_step, b_micropanel;
    ptrdiff_t b_prefetch; /* A hint: how far beyond the current step to prefetch B. */
    const char *partial;  /* The accumulators of the earlier chunks of k, or NULL. */
    ptrdiff_t partial_row;
    char *out;
    ptrdiff_t out_row;

    /* Only a kernel with `fuses_epilogue` reads this. If it is plain, `partial` is NULL. */
    struct fused_epilogue epilogue;

    /* A hint: the memory that later calls will need. See prefetch.h. */
    struct prefetch_stream *streams, *streams_end;
    int64_t backlog;
    struct panel_copy *copy; /* or NULL. Only a base kernel's `multiply` reads this. */

    /* These are set only for a low-precision B. Its micro-panels are always nr words wide, with
     * zeros in the spare columns and steps. */
    const struct micropanels *micropanels; /* B as it is stored, with its scales and zero points */
    const struct block_matrix *blocks;     /* in its place, for weights in a block format */
    const struct row_form *form;
    bool by_micropanels; /* A hint: finish each micro-panel in turn, since B is in no cache. */
    bool in_windows;     /* A hint: fetch B several pages at once. See weight_stream.h. */

    bool conjugate[2]; /* A and B, for the microkernels that read complex numbers as they lie */
    bool to_bf16;      /* The kernel's own note of which microkernel was called. */
};

typedef void microkernel_function(struct microkernel_args *args);

/* A further microkernel for special products, with its kernel's nr and k unit. */
struct special_microkernel {
    microkernel_function *multiply; /* NULL if the kernel has none */
    int mr;
    int few_rows; /* Up to this m, B is read as it is stored, and only once. */
};

/* ---- Packers ---- */

/* Copies m by k reals into rows. Each row has room for whole cache lines, and there is room for a
 * whole number of tiles. */
typedef void pack_a_function(const struct view *a, int64_t m, int64_t k, char *to, ptrdiff_t row);

/* Copies k by n reals into micro-panels. It may write anything to the spare columns. */
typedef void pack_b_function(const struct view *b, int64_t k, int64_t n, char *to, ptrdiff_t step,
                             ptrdiff_t micropanel);

/* The same as pack_a_function for an A of any type, which it brings to the given form. */
typedef void convert_a_function(const struct operand_block *a, int64_t m, int64_t k,
                                const struct row_form *form, char *to, ptrdiff_t row);

/* Puts k by n elements of a low-precision B into `to` as micropanels.h describes, with those of its
 * scales, zero points and sums that `to` has room for. */
typedef void store_b_function(const struct operand_block *b, int64_t k, int64_t n,
                              const struct micropanels *to);

/* Rewrites k by n stored elements in a layout of the kernel's own, whose elements are as wide as
 * those of its rows of A. */
typedef void expand_function(const struct micropanels *b, int64_t k, int64_t n, char *to,
                             ptrdiff_t micropanel);

/* The same for `steps` steps, from step l on, of micro-panel number `index` of weights in a block
 * format. Both are whole blocks. If A is quantised, the micro-panel also has room for a row of nr
 * f32 scales for each of its groups, and one of offsets if the format has them. */
typedef void expand_blocks_function(const struct block_matrix *b, int64_t index, int64_t l,
                                    int64_t steps, void *to);

/* A second block, this many bytes after the first. */
struct second_block {
    ptrdiff_t offset;
    int sign;
};

/* The same as pack_b_function for `from` plus `sign` times a second block. Both are contiguous
 * along one axis. */
typedef void pack_sum_function(const struct view *from, const struct second_block *second,
                               int64_t k, int64_t n, char *to, ptrdiff_t step,
                               ptrdiff_t micropanel);

/* Where a block is packed: as rows, or with `expand` as micro-panels, in which a step is `row`
 * bytes. Each row of a complex micro-panel is followed by `expand` times i times itself. Nothing
 * past the columns is written. */
struct destination {
    char *to;
    ptrdiff_t row, micropanel;
    int expand; /* 0, 1 or -1 */
    bool conjugate;
    const double *factor; /* NULL, or a complex number that then multiplies each element */
};

typedef void pack_complex_function(const struct view *from, int64_t rows, int64_t columns,
                                   const struct destination *to);

/* Adds `parts` arrays, `stride` apart, to `total` in order. Each is `bytes` long. */
typedef void add_function(char *total, int64_t bytes, const char *part, ptrdiff_t stride,
                          int64_t parts);

/* ---- Kernels ---- */

/* The widest micro-panel of a base kernel, for buffers on the stack. Other kernels have no limit.
 */
enum { MAX_NR_BYTES = 256 };

/* A row of the table. Each ISA has a base kernel for f32 and one for f64, whose FMA microkernel
 * reads any strides and can run any product. Every other kernel takes only the products that its
 * descriptor names, reads them packed, and leaves the rest of the work to the base kernel. */
struct gemm_kernel { // NOLINT(clang-analyzer-optin.performance.Padding): it is grouped by meaning
    const char *name;

    /* Which products it takes. */
    uint32_t features;
    uint32_t slow_with;   /* features that mark the CPUs on which a later row is faster */
    mulacc_type type;     /* of both operands: f32, f64, bf16, or s8, which stands for u8 too */
    int64_t min_m, max_m; /* A max_m of 0 sets no limit. */
    bool reproducible;    /* Each sum is exact, or is one chain of fused FMAs in the order of k. */
    double speed;         /* as a multiple of the base kernel's; it only sizes the team */

    /* Its shape. The operands are padded with zeros to a multiple of k_unit, a power of two. */
    int mr, nr, k_unit;

    /* For a matrix unit, the steps that one instruction takes, and otherwise 0. Such a kernel gets
     * blocks that spare the caches. For s8 it reads ROW_S8 and ROW_U8 alike. */
    int matrix_steps;

    microkernel_function *multiply;
    bool fuses_epilogue;
    struct special_microkernel few_rows_of_floats; /* for a B of bf16 or f16 */
    struct special_microkernel few_rows_of_codes;  /* for a B of integers */
    struct special_microkernel quantised_a;        /* for groups, with f32 accumulators */
    const struct direct_kernel *direct; /* see direct.h; only a base kernel must have one */

    /* The layouts of a kernel for f32 or f64. It must have both packers. */
    pack_a_function *pack_a;
    pack_b_function *pack_b;

    /* The layouts of a kernel for a low-precision B. Without convert_a it gets the base kernel's
     * rows, or the caller's own if they are the same. Without store_b it gets the base kernel's
     * micro-panels, so it is chosen only beside a base kernel with its nr. Without `expand` it
     * reads B as it is stored. */
    enum row_type row_type;
    convert_a_function *convert_a;
    store_b_function *store_b;
    expand_function *expand;

    /* Weights in a block format, which an f32 base kernel takes as they are, and an s8 kernel with
     * `reads_blocks` if A is quantised. Such a kernel takes nothing else, and only the formats that
     * it accepts. The microkernel for few rows reads them as block_matrix.h lays them out, with
     * `b_step` leading to the next block row. It serves any m if there is no `expand_blocks` to
     * make panels for `multiply`. A chunk of k is whole blocks. */
    bool (*reads_blocks)(const struct block_format *format);
    struct special_microkernel few_rows_of_blocks;
    expand_blocks_function *expand_blocks;

    /* Optional. A thread calls `enter` before a run of microkernels, and `leave` after it, once or
     * more in a task. No code from outside the library runs on the thread in between. */
    void (*enter)(void), (*leave)(void);

    /* The rest belongs to base kernels alone. Their nr and lanes are powers of two, their k unit is
     * 1, and they have no hooks, so that other families can call them directly. */
    bool is_base;
    int bytes, lanes; /* of an element, and in a vector */
    int thin_mr;      /* the rows of a tile that is a vector or more short of nr */

    pack_sum_function *pack_sum;
    pack_complex_function *pack_complex;
    void (*round_to_tf32)(char *panel, int64_t bytes);
    add_function *add, *add_s32;
    const struct epilogue_kernel *epilogue;
};

/* Every kernel in this build, in order of preference, and then NULL. */
extern const struct gemm_kernel *const mla_gemm_kernels[];

/* The base kernel for a type. There is always one for f32 and f64, and never for another type. */
static inline const struct gemm_kernel *find_kernel(uint32_t features, mulacc_type type,
                                                    bool reproducible) {
    for (const struct gemm_kernel *const *k = mla_gemm_kernels; *k; k++)
        if ((*k)->type == type && !((*k)->features & ~features) && (*k)->is_base &&
            ((*k)->reproducible || !reproducible))
            return *k;
    return NULL;
}

/* The rows in a tile of `multiply`, for a block of n columns. */
static inline int tile_height(const struct gemm_kernel *kernel, int64_t n) {
    return kernel->is_base && n <= kernel->nr - kernel->lanes ? kernel->thin_mr : kernel->mr;
}

/* The bytes of one step in the micro-panels of a real B with n columns. A base kernel's are only as
 * many vectors wide as they need to be. */
static inline ptrdiff_t real_step_bytes(const struct gemm_kernel *kernel, int64_t n) {
    if (!kernel->is_base)
        return kernel->nr * type_bytes(kernel->type);
    return min64(kernel->nr, (n + kernel->lanes - 1) & -kernel->lanes) * kernel->bytes;
}

/* Sets the sizes and operands of a base kernel's microkernel, which then reads them where they
 * lie. The output and the epilogue remain to be set. */
INLINE void set_operands(struct microkernel_args *args, const struct gemm_kernel *base, int64_t m,
                         int64_t n, int64_t k, struct view a, struct view b) {
    args->m = m;
    args->n = n;
    args->steps = k;
    args->a = a.data;
    args->a_row = a.row;
    args->a_step = a.column;
    args->b = b.data;
    args->b_step = b.row;
    args->b_micropanel = (ptrdiff_t)base->nr * base->bytes;
    args->b_prefetch = 0;
    args->partial = NULL;
    args->streams = args->streams_end = NULL;
    args->copy = NULL;
}

/* Makes a microkernel write the output from (i, j) on, through a fusable epilogue. `partial` has
 * been set. */
INLINE void set_output(struct microkernel_args *args, const struct epilogue *e,
                       const struct view *view, int64_t i, int64_t j) {
    fuse_epilogue(&args->epilogue, e, view, i, j);
    args->epilogue.plain &= !args->partial;
    args->out = view_at(view[OUT], i, j).data;
    args->out_row = view[OUT].row;
}

#endif
