/* Contexts, their allocators, and the process's default thread count. */
#include "support/assertions.h"

#include <stdlib.h>
#include <string.h>

static mulacc_info info_of(const mulacc_context *context) {
    mulacc_info info = MULACC_INFO_INIT;
    assert_ok(mulacc_get_info(context, &info));
    return info;
}

Test(context, null_options_make_the_default_context) {
    mulacc_context *context;
    assert_ok(mulacc_context_create(NULL, &context));
    mulacc_info made = info_of(context), usual = info_of(NULL);
    cr_assert(made.threads == usual.threads && made.threads >= 1);
    cr_assert_str_eq(made.isa, usual.isa);
    cr_assert_str_eq(made.version, PROJECT_VERSION);
    char version[40];
    const int number = mulacc_version();
    snprintf(version, sizeof version, "%d.%d.%d", number / 10000, number / 100 % 100, number % 100);
    cr_assert_str_eq(version, PROJECT_VERSION);
    cr_assert(made.l2_bytes >= 64 << 10);
    cr_assert(made.features[0] != '\0' || strcmp(made.isa, "scalar") == 0);
    mulacc_context_destroy(context);
    mulacc_context_destroy(NULL);
}

Test(context, follows_the_default_thread_count_unless_it_has_its_own) {
    const mulacc_context *following = context_with(0, NULL), *fixed = context_with(3, NULL);
    int initial = info_of(NULL).threads;
    assert_ok(mulacc_set_num_threads(MULACC_MAX_THREADS));
    cr_assert(info_of(NULL).threads == MULACC_MAX_THREADS);
    cr_assert(info_of(following).threads == MULACC_MAX_THREADS);
    cr_assert(info_of(fixed).threads == 3);
    assert_ok(mulacc_set_num_threads(0));
    cr_assert(info_of(following).threads == initial);
}

Test(context, a_bad_default_thread_count_changes_nothing) {
    assert_ok(mulacc_set_num_threads(5));
    assert_refused(mulacc_set_num_threads(-1), MULACC_ERROR_ARGUMENT, "threads");
    assert_refused(mulacc_set_num_threads(MULACC_MAX_THREADS + 1), MULACC_ERROR_ARGUMENT, "1025");
    cr_assert(info_of(NULL).threads == 5);
}

Test(context, isa_can_only_lower_the_cap) {
    const struct {
        const char *cap, *asked[4];
    } table[] = {{"scalar", {"scalar", "scalar", "scalar", "scalar"}},
                 {"avx2", {"scalar", "avx2", "avx2", "scalar"}},
                 {"avx512", {"scalar", "avx2", "avx512", "scalar"}},
                 {"neon", {"scalar", "scalar", "scalar", "neon"}}};
    int row = 0;
    while (strcmp(table[row].cap, info_of(NULL).isa) != 0)
        cr_assert(++row < COUNT(table));
    for (int i = 0; i < COUNT(table); i++) {
        product p = dense_product(MULACC_F32, (sizes){30, 70, 20}, 0, REALS);
        p.context = context_with(0, table[i].cap);
        cr_assert_str_eq(info_of(p.context).isa, table[row].asked[i]);
        mulacc_choice choice;
        assert_ok(product_query(&p, &choice));
        cr_assert(strstr(choice.kernel, table[row].asked[i]), "%s", choice.kernel);
        product_check(&p);
    }
}

typedef struct {
    int live, calls;
    int failing_call; /* counted from 1 */
} ledger;

static void *allocate(void *user, size_t size, size_t alignment) {
    ledger *book = user;
    void *memory;
    if (++book->calls == book->failing_call)
        return NULL;
    cr_assert(posix_memalign(&memory, alignment, size) == 0, "alignment %zu", alignment);
    book->live++;
    return memset(memory, 0xFF, size);
}

static void release(void *user, void *memory) {
    ((ledger *)user)->live--;
    free(memory);
}

static mulacc_context_options keeping(ledger *book) {
    mulacc_context_options options = MULACC_CONTEXT_OPTIONS_INIT;
    options.allocate = allocate;
    options.release = release;
    options.user = book;
    return options;
}

Test(allocator, serves_objects_that_outlive_the_context_but_no_scratch) {
    ledger book = {0};
    mulacc_context_options options = keeping(&book);
    mulacc_context *context;
    assert_ok(mulacc_context_create(&options, &context));
    int for_context = book.live;
    cr_assert(for_context > 0);

    product p = dense_product(MULACC_F32, (sizes){150, 170, 130}, 3, REALS);
    p.context = context;
    product_check(&p);
    cr_assert(book.calls == for_context);

    mulacc_packed *packed;
    assert_ok(mulacc_pack(context, &p.b, NULL, NULL, &packed));
    cr_assert(book.live > for_context);
    mulacc_context_destroy(context);
    p.context = NULL;
    p.packed = packed;
    product_check(&p);
    mulacc_packed_destroy(packed);
    cr_assert(book.live == 0);
}

Test(allocator, each_failure_gives_a_status_and_no_leak) {
    mulacc_tensor b = operand(MULACC_F32, SHAPE(40, 50), ROW_MAJOR, ONES);
    mulacc_status status;
    int failing_call = 0;
    do {
        ledger book = {.failing_call = ++failing_call};
        mulacc_context_options options = keeping(&book);
        mulacc_context *context = NULL;
        mulacc_packed *packed = NULL;
        status = mulacc_context_create(&options, &context);
        if (status == MULACC_OK)
            status = mulacc_pack(context, &b, NULL, NULL, &packed);
        if (book.calls >= failing_call)
            assert_refused(status, MULACC_ERROR_MEMORY, "bytes");
        cr_assert((status == MULACC_OK) == (packed != NULL));
        mulacc_packed_destroy(packed);
        mulacc_context_destroy(context);
        cr_assert(book.live == 0);
    } while (status == MULACC_ERROR_MEMORY);
    cr_assert(status == MULACC_OK && failing_call > 2);
}

Test(context, bad_input) {
    const struct {
        mulacc_context_options options;
        mulacc_status status;
        const char *word;
    } table[] = {
        {{.threads = -1}, MULACC_ERROR_ARGUMENT, "threads"},
        {{.threads = MULACC_MAX_THREADS + 1}, MULACC_ERROR_ARGUMENT, "threads"},
        {{.device_type = 77}, MULACC_ERROR_ARGUMENT, "device_type"},
        {{.device_index = 1}, MULACC_ERROR_ARGUMENT, "device_index"},
        {{.isa = "sse9"}, MULACC_ERROR_ARGUMENT, "sse9"},
        {{.isa = "sse9"}, MULACC_ERROR_ARGUMENT, "avx512"},
        {{.allocate = allocate}, MULACC_ERROR_ARGUMENT, "release"},
        {{.release = release}, MULACC_ERROR_ARGUMENT, "allocate"},
        {{.pool = &(int){0}}, MULACC_ERROR_ARGUMENT, "run_team"},
    };
    for (int i = 0; i < COUNT(table); i++) {
        mulacc_context_options options = table[i].options;
        options.struct_size = sizeof options;
        mulacc_context *context = NULL;
        assert_refused(mulacc_context_create(&options, &context), table[i].status, table[i].word);
        cr_assert(context == NULL);
    }
    assert_refused(mulacc_context_create(NULL, NULL), MULACC_ERROR_ARGUMENT, "context");
    assert_refused(mulacc_get_info(NULL, NULL), MULACC_ERROR_ARGUMENT, "info");
}
