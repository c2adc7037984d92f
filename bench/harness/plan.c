/* Picks the rows that the command line asks for. */
#include "plan.h"

#include "bench_config.h"
#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_known(const bench_plan *plan, const char *set) {
    for (int i = 0; i < plan->known_set_count; i++)
        if (strcmp(plan->known_sets[i], set) == 0)
            return true;
    return false;
}

bool plan_wants_set(bench_plan *plan, const char *set) {
    if (!is_known(plan, set)) {
        if (plan->known_set_count == MAX_SETS)
            fail("the shape files have more than %d sets", MAX_SETS);
        snprintf(plan->known_sets[plan->known_set_count++], SET_NAME_BYTES, "%s", set);
    }
    const bench_options *options = plan->options;
    for (int i = 0; i < options->set_count; i++)
        if (strcmp(options->sets[i], set) == 0)
            return true;
    const bool has_own_rows =
        options->shape_count || options->layer_count || options->transform_count;
    return !options->set_count &&
           (options->shape_file_count ? plan->source != NULL : !has_own_rows);
}

const shape_row *plan_next_shape(bench_plan *plan, shape_kind kind) {
    const shape_row *rows = plan->table.rows;
    for (ptrdiff_t i = plan->source ? plan->source - rows + 1 : 0; i < plan->table.count; i++) {
        plan->source = &rows[i];
        if (rows[i].kind == kind && plan_wants_set(plan, rows[i].set))
            return plan->source;
    }
    return plan->source = NULL;
}

static const bench_row *find_row(const bench_plan *plan, const char *full_name) {
    for (int i = 0; i < plan->count; i++)
        if (strcmp(plan->rows[i].full_name, full_name) == 0)
            return &plan->rows[i];
    return NULL;
}

bool plan_add(bench_plan *plan, const char *set, const char *name, const void *shape,
              size_t shape_bytes) {
    bench_row row = {
        .plan = plan, .family = plan->family, .source = plan->source, .threads = plan->threads};
    snprintf(row.set, sizeof row.set, "%s", set);
    for (int number = 1;; number++) {
        snprintf(row.name, sizeof row.name, number > 1 ? "%s#%d" : "%s", name, number);
        snprintf(row.full_name, sizeof row.full_name, "%s/%s/threads:%d", set, row.name,
                 row.threads);
        const bench_row *namesake = find_row(plan, row.full_name);
        if (!namesake)
            break;
        if (namesake->source == row.source)
            return false;
    }
    if (plan->options->filtered && regexec(&plan->options->filter, row.full_name, 0, NULL, 0) != 0)
        return false;

    row.shape = memcpy(resize(NULL, 1, shape_bytes), shape, shape_bytes);
    plan->rows = resize(plan->rows, plan->count + 1, sizeof row);
    plan->rows[plan->count++] = row;
    return true;
}

static _Noreturn void refuse_set(const bench_plan *plan, const char *set) {
    char names[MAX_SETS * (SET_NAME_BYTES + 1)] = "";
    char *end = names;
    for (int i = 0; i < plan->known_set_count; i++)
        end = stpcpy(stpcpy(end, " "), plan->known_sets[i]);
    fail("there is no set '%s'; the sets are%s", set, names);
}

void plan_create(bench_plan *plan, const bench_options *options,
                 const bench_family *const *families, int family_count) {
    *plan = (bench_plan){.options = options};
    static const char *const built_in[] = {
        SHAPES_DIRECTORY "/gemm.csv", SHAPES_DIRECTORY "/conv.csv", SHAPES_DIRECTORY "/fft.csv"};
    for (int i = 0; i < options->shape_file_count; i++)
        read_shape_file(options->shape_files[i], &plan->table);
    for (int i = 0; !options->shape_file_count && i < COUNT(built_in); i++)
        read_shape_file(built_in[i], &plan->table);
    for (int f = 0; f < family_count; f++) {
        plan->family = families[f];
        for (int t = 0; t < options->thread_count; t++) {
            plan->threads = options->threads[t];
            plan->family->offer(plan);
        }
    }
    for (int i = 0; i < options->set_count; i++)
        if (!is_known(plan, options->sets[i]))
            refuse_set(plan, options->sets[i]);
    if (!plan->count)
        fail("--filter, --type and the mode leave no row to run; --list without them shows the "
             "names");
}

void plan_destroy(bench_plan *plan) {
    for (int i = 0; i < plan->count; i++)
        free(plan->rows[i].shape);
    free(plan->rows);
    free(plan->table.rows);
}
