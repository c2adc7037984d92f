/* The exported scatter-add. An entry is what one index names in the table `out`, and a term is what
 * it names in `x`. Every method adds an element's terms to it one by one in f32, in the order of
 * the indices, so all give the same bits. */
#include "nn/index/problem.h"
#include "nn/training/call.h"

/* These are estimates. */
enum {
    /* The elements of a row that repay sorting the terms. */
    WIDE_ROW = PACKET,
    /* Converting this many entries of a table costs as much as sorting one term. */
    ENTRIES_A_TERM = 16,
    /* What a term costs before its elements, and a single element, beside one of a simple pass. */
    TERM_COST = 32,
    LONE_ELEMENT_COST = 8,
    /* The start of a row that is reached at random is prefetched so many terms ahead. */
    TERMS_AHEAD = 3,
    PREFETCHED_BYTES = 8 * CACHE_LINE,
    /* The elements of a buffer. */
    BUFFER = 2 * KIB
};

enum method {
    EMPTY,
    AS_THEY_COME, /* Terms go to an f32 table as they come, and threads share the other axes. */
    ON_COPY,      /* The same, on an f32 copy of a 16-bit table. */
    SORTED        /* The terms are grouped by their entries, which the threads share. */
};

struct term {
    ptrdiff_t from; /* its offset in x */
    int64_t entry;
};

/* A cell of the hash table that groups the terms. */
struct group {
    int64_t entry; /* plus 1, or 0 if the cell is free */
    int64_t terms; /* how many, and then where the next goes */
};

struct job {
    struct nn_call call;
    const struct training_kernel *kernel;
    struct operand operand[3];
    int32_t axis;
    enum method method;
    struct scratch scratch;

    int64_t entries;
    ptrdiff_t entry_stride;
    bool has_negatives;
    struct axes places, rest; /* the loops over the indices, and over the elements of a term */
    struct line line[SLOTS];  /* along the first of the latter */
    int64_t columns;          /* that loop's size, or 1 if it is not gone through for each term */
    int group_bits;
    const struct term *terms;
};

static int64_t entry_at(const struct job *job, const char *index) {
    const int64_t entry = load_index(index, job->line[INDEX].type);
    return entry + (entry < 0 ? job->entries : 0);
}

/* Adds the offsets of a row, of which `rest` has count / columns. */
static void move_to_row(const struct job *job, int64_t row, ptrdiff_t offset[SLOTS]) {
    axes_move(&job->rest, job->columns > 1, row, offset);
}

/* The hardware's prefetchers find the rest of a long row. */
static void prefetch_row(const char *row, int64_t bytes) {
    for (int64_t at = 0; at < min64(bytes, PREFETCHED_BYTES); at += CACHE_LINE)
        __builtin_prefetch(row + at);
}

/* Adds the f32 rows of `terms` to the entries that some indices name. With `is_plain`, those are
 * s64 and not negative. */
INLINE void add_terms(const struct job *job, struct tile terms, int64_t count, int64_t columns,
                      bool is_plain, const char *index, char *table) {
    typedef float four __attribute__((vector_size(16), aligned(1), may_alias));
    typedef float one __attribute__((aligned(1), may_alias));
    const ptrdiff_t step = job->places.axis[0].stride[INDEX], column = job->line[OUTPUT].stride;
    const ptrdiff_t entry_stride = job->entry_stride;
    const int64_t entries = is_plain ? 0 : job->entries;
    const mulacc_type type = is_plain ? MULACC_S64 : job->line[INDEX].type;
    const int64_t in_fours = column == sizeof(float) && terms.column == column ? columns & -4 : 0;
    for (int64_t i = 0; i < count; i++, index += step, terms.data += terms.row) {
        const int64_t entry = load_index(index, type);
        char *to = table + (entry + (entry < 0 ? entries : 0)) * entry_stride;
        int64_t j = 0;
        for (; j < in_fours; j += 4)
            *(four *)(to + j * column) += *(const four *)(terms.data + j * column);
        for (; j < columns; j++)
            *(one *)(to + j * column) += *(const one *)(terms.data + j * terms.column);
    }
}

/* For rows that fill vectors, in a table whose rows are dense. */
static void add_wide_terms(const struct job *job, struct tile terms, int64_t count,
                           const char *index, char *table) {
    const ptrdiff_t step = job->places.axis[0].stride[INDEX];
    for (int64_t i = 0; i < count; i++, index += step) {
        if (i + TERMS_AHEAD < count)
            prefetch_row(table + entry_at(job, index + TERMS_AHEAD * step) * job->entry_stride,
                         job->columns * (int64_t)sizeof(float));
        job->kernel->add_line(&job->line[X], terms.data + i * terms.row, job->columns,
                              table + entry_at(job, index) * job->entry_stride);
    }
}

static void add_as_they_come(const void *argument, struct range rows, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const struct line *x = &job->line[X];
    const struct loop *run = &job->places.axis[0];
    const bool is_wide = job->columns >= WIDE_ROW, converts = !is_wide && x->type != MULACC_F32;
    const int64_t most = converts ? BUFFER / job->columns : run->size;
    _Alignas(CACHE_LINE) float buffer[BUFFER];
    for (int64_t row = rows.begin; row < rows.end; row++)
        for (int64_t place = 0, count; place < job->places.count; place += count) {
            ptrdiff_t offset[SLOTS] = {0};
            move_to_row(job, row, offset);
            axes_move(&job->places, 0, place, offset);
            count = min64(most, run->size - place % run->size);
            const struct tile own = {x->data + offset[X], run->stride[X], x->stride, x->type};
            const struct tile terms = converts ? dense_tile(buffer, MULACC_F32, job->columns) : own;
            if (converts)
                job->call.kernel->cast(&own, count, job->columns, &terms);
            const char *index = job->line[INDEX].data + offset[INDEX];
            char *table = job->line[OUTPUT].data + offset[OUTPUT];
            if (is_wide)
                add_wide_terms(job, terms, count, index, table);
            else if (job->columns == 1 && job->line[INDEX].type == MULACC_S64 &&
                     !job->has_negatives)
                add_terms(job, terms, count, 1, true, index, table);
            else if (job->columns == 1)
                add_terms(job, terms, count, 1, false, index, table);
            else
                add_terms(job, terms, count, job->columns, false, index, table);
        }
}

/* Entries that each have a cell of their own keep their order. */
static struct group *group_of(const struct job *job, struct group *groups, int64_t entry) {
    const uint64_t mask = (UINT64_C(1) << job->group_bits) - 1, golden_ratio = 0x9e3779b97f4a7c15;
    uint64_t cell = (uint64_t)job->entries <= mask + 1
                        ? (uint64_t)entry
                        : (uint64_t)entry * golden_ratio >> (64 - job->group_bits);
    while (groups[cell].entry && groups[cell].entry != entry + 1)
        cell = (cell + 1) & mask;
    groups[cell].entry = entry + 1;
    return &groups[cell];
}

/* Counts each entry's terms, or if `terms` is set puts them in their places. */
static void visit_terms(const struct job *job, struct group *groups, struct term *terms) {
    const struct loop *run = &job->places.axis[0];
    for (int64_t first = 0; first < job->places.count; first += run->size) {
        ptrdiff_t offset[SLOTS] = {0};
        axes_move(&job->places, 0, first, offset);
        for (int64_t i = 0; i < run->size; i++) {
            const int64_t entry =
                entry_at(job, job->line[INDEX].data + offset[INDEX] + i * run->stride[INDEX]);
            const int64_t place = group_of(job, groups, entry)->terms++;
            if (terms)
                terms[place] = (struct term){offset[X] + i * run->stride[X], entry};
        }
    }
}

/* A counting sort, which keeps the order of an entry's terms. */
static void sort_terms(struct job *job) {
    const int64_t cells = INT64_C(1) << job->group_bits;
    struct group *groups = memset(job->scratch.shared, 0, cells * sizeof *groups);
    struct term *terms = (struct term *)(groups + cells);
    visit_terms(job, groups, NULL);
    for (int64_t cell = 0, before = 0; cell < cells; cell++) {
        const int64_t own = groups[cell].terms;
        groups[cell].terms = before;
        before += own;
    }
    visit_terms(job, groups, terms);
    job->terms = terms;
}

/* Adds up one row of the terms from `first` on that have its entry, and returns their end. */
static int64_t add_group(const struct job *job, const ptrdiff_t offset[SLOTS], int64_t first) {
    const struct line *x = &job->line[X], *out = &job->line[OUTPUT];
    const struct term *terms = job->terms;
    const bool is_direct = out->type == MULACC_F32 && out->stride == sizeof(float);
    char *row = out->data + offset[OUTPUT] + terms[first].entry * job->entry_stride;
    _Alignas(CACHE_LINE) float buffer[BUFFER];
    int64_t end = first;
    for (int64_t j = 0; j < job->columns; j += BUFFER) {
        const int64_t n = min64(BUFFER, job->columns - j);
        char *to = row + j * out->stride;
        if (!is_direct)
            job->call.kernel->read(out, to, n, buffer);
        for (end = first; end < job->places.count && terms[end].entry == terms[first].entry;
             end++) {
            const char *from = x->data + offset[X] + j * x->stride;
            if (end + TERMS_AHEAD < job->places.count && x->stride == type_bytes(x->type))
                prefetch_row(from + terms[end + TERMS_AHEAD].from, n * x->stride);
            job->kernel->add_line(x, from + terms[end].from, n, is_direct ? (void *)to : buffer);
        }
        if (!is_direct)
            job->call.kernel->write(buffer, n, out, to);
    }
    return end;
}

/* A unit is one row of a sorted term. Whoever has a group's first takes the whole group. */
static void add_sorted(const void *argument, struct range units, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const int64_t count = job->places.count;
    for (int64_t row = units.begin / count; row * count < units.end; row++) {
        ptrdiff_t offset[SLOTS] = {0};
        move_to_row(job, row, offset);
        const int64_t end = min64(count, units.end - row * count);
        int64_t i = max64(0, units.begin - row * count);
        while (i && i < end && job->terms[i].entry == job->terms[i - 1].entry)
            i++;
        while (i < end)
            i = add_group(job, offset, i);
    }
}

static void find_loops(const mulacc_tensor *table, struct job *job) {
    const mulacc_tensor *x = job->operand[X].tensor, *indices = job->operand[2].tensor;
    mulacc_tensor entries, index_view;
    mla_nn_indexed_views(table, job->axis, indices, &entries, &index_view);
    const slots tensor = {&entries, x, [INDEX] = &index_view};
    const unsigned indexed = ((1U << indices->rank) - 1) << (table->rank - 1 - job->axis);
    mla_find_axes(tensor, X, indexed, LOGICAL, 0, &job->places);
    mla_find_axes(tensor, OUTPUT, ~indexed, BY_STRIDE, 0, &job->rest);
    lines_along(tensor, &job->rest.axis[0], job->line);
    job->entry_stride = stride_of(table, job->axis);
    const bool is_inner =
        abs64(job->line[OUTPUT].stride) < abs64(job->entry_stride) || job->entries == 1;
    job->columns = is_inner ? job->rest.axis[0].size : 1;
}

static mulacc_status plan(struct job *job) {
    const mulacc_tensor *out = job->operand[OUTPUT].tensor;
    find_loops(out, job);
    const int64_t terms = job->places.count;
    if (terms > INT32_MAX)
        return FAIL(MULACC_ERROR_ARGUMENT, "there are %lld indices; they must be fewer than 2^31",
                    (long long)terms);
    const bool is_dense = job->line[OUTPUT].stride == sizeof(float);
    const bool is_alone =
        mla_nn_threads_for(&job->call, (double)terms * (double)job->rest.count) == 1;
    if (out->type == MULACC_F32 && (job->columns < WIDE_ROW || (is_dense && is_alone))) {
        job->method = AS_THEY_COME;
    } else if (job->columns < WIDE_ROW && job->entries <= ENTRIES_A_TERM * terms) {
        TRY(check_scratch_bytes((double)job->entries * (double)job->rest.count * sizeof(float)));
        job->method = ON_COPY;
        job->scratch.shared_bytes = job->entries * job->rest.count * (int64_t)sizeof(float);
    } else {
        job->method = SORTED;
        job->columns = job->rest.axis[0].size;
        /* A table in which entries may collide is at most half full. */
        for (job->group_bits = 1; INT64_C(1) << job->group_bits < min64(job->entries, 2 * terms);)
            job->group_bits++;
        job->scratch.shared_bytes = ((int64_t)sizeof(struct group) << job->group_bits) +
                                    terms * (int64_t)sizeof(struct term);
    }
    job->scratch.shared_bytes = round_up(job->scratch.shared_bytes, CACHE_LINE);
    return MULACC_OK;
}

static mulacc_status prepare(const mulacc_context *context, const mulacc_tensor *x, int32_t axis,
                             const mulacc_tensor *indices, const mulacc_tensor *out,
                             const mulacc_options *options, struct job *job) {
    struct operand *operand = job->operand;
    TRY(mla_nn_begin("scatter_add", context, options, &job->call));
    TRY(mla_nn_check_float("x", x, &operand[X]));
    TRY(mla_nn_check_float("out", out, &operand[OUTPUT]));
    TRY(mla_check_indices("indices", indices, &operand[2]));
    TRY(mla_nn_check_axis(&operand[OUTPUT], &axis));
    if (out->rank - 1 + indices->rank > MULACC_MAX_RANK)
        return FAIL(MULACC_ERROR_ARGUMENT, "indices has the shape %s; x may have at most 8 axes",
                    mla_shape_text(indices).text);
    mulacc_tensor entries, index_view;
    mla_nn_indexed_views(out, axis, indices, &entries, &index_view);
    TRY(mla_nn_check_shape(&operand[X], &entries));
    TRY(mla_nn_check_overlap(operand, 3, 1, 0));
    job->kernel = mla_training_kernel(job->call.kernel);
    job->axis = axis;
    job->entries = out->size[axis];
    job->method = EMPTY;
    job->scratch = (struct scratch){.threads = 1};
    return is_empty(&operand[X]) || !job->entries ? MULACC_OK : plan(job);
}

/* The units of work, and what each costs. */
static int64_t units_of(const struct job *job) {
    return job->rest.count / job->columns * (job->method == SORTED ? job->places.count : 1);
}

static int64_t unit_cost(const struct job *job) {
    return job->method == SORTED ? job->columns + TERM_COST
                                 : job->places.count * (job->columns + LONE_ELEMENT_COST);
}

/* Returns a dense f32 tensor in the scratch, whose axes have the order that those of `like` have.
 */
static mulacc_tensor copy_like(const struct job *job, const mulacc_tensor *like) {
    mulacc_tensor copy = *like;
    copy.data = job->scratch.shared;
    copy.type = MULACC_F32;
    for (int axis = 0; axis < like->rank; axis++) {
        const int64_t own = abs64(stride_of(like, axis));
        copy.stride[axis] = 1;
        for (int other = 0; other < like->rank; other++)
            if (abs64(stride_of(like, other)) < own ||
                (abs64(stride_of(like, other)) == own && other > axis))
                copy.stride[axis] *= like->size[other];
    }
    return copy;
}

mulacc_status mulacc_scatter_add(const mulacc_context *context, const mulacc_tensor *x,
                                 int32_t axis, const mulacc_tensor *indices,
                                 const mulacc_tensor *out, const mulacc_options *options) {
    struct job job;
    TRY(prepare(context, x, axis, indices, out, options, &job));
    TRY(mla_nn_check_entries(&job.call, &job.operand[2], job.entries, &job.has_negatives));
    if (job.method == EMPTY)
        return mla_nn_end(&job.call, x);
    TRY(mla_acquire_scratch(job.call.context, &job.scratch, &job.call.options));
    mulacc_tensor copy;
    if (job.method == ON_COPY) {
        copy = copy_like(&job, out);
        copy_tensor(&job.call, out, &copy);
        find_loops(&copy, &job);
    } else if (job.method == SORTED) {
        sort_terms(&job);
    }
    (void)mla_nn_parallel_for(&job.call, units_of(&job), unit_cost(&job), 0,
                              job.method == SORTED ? add_sorted : add_as_they_come, &job);
    if (job.method == ON_COPY)
        copy_tensor(&job.call, &copy, out);
    mla_release_scratch(&job.scratch);
    return mla_nn_end(&job.call, x);
}

mulacc_status mulacc_scatter_add_query(const mulacc_context *context, const mulacc_tensor *x,
                                       int32_t axis, const mulacc_tensor *indices,
                                       const mulacc_tensor *out, const mulacc_options *options,
                                       mulacc_choice *choice) {
    static const char *const methods[] = {"empty", "as they come", "on a copy", "sorted"};
    struct job job;
    TRY(prepare(context, x, axis, indices, out, options, &job));
    const int threads =
        job.method == EMPTY || units_of(&job) == 1
            ? 1
            : mla_nn_threads_for(&job.call, (double)units_of(&job) * (double)unit_cost(&job));
    return answer_query(&job.call, &job.scratch, threads, methods[job.method], choice);
}
