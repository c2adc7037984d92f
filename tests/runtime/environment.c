/* The MULACC_* variables. They are read at first use, and each test has a process of its own. */
#include "support/assertions.h"

#include <criterion/parameterized.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* No pointers, since Criterion copies parameters to the test's process. */
typedef struct {
    char name[24], value[24], word[24];
} setting;

static mulacc_info info_with(const char *name, const char *value) {
    setenv(name, value, true);
    mulacc_info info = MULACC_INFO_INIT;
    assert_ok(mulacc_get_info(NULL, &info));
    return info;
}

ParameterizedTestParameters(environment, a_bad_value_fails_every_call) {
    static setting table[] = {
        {"MULACC_ISA", "sse9", "scalar"},          {"MULACC_ISA", "avx", "avx2"},
        {"MULACC_ISA", "avx5120", "avx512"},       {"MULACC_ISA", "avx2 neon %s%n", "neon"},
        {"MULACC_NUM_THREADS", "many", "1024"},    {"MULACC_NUM_THREADS", "4,", "1024"},
        {"MULACC_NUM_THREADS", "-2", "1024"},      {"MULACC_NUM_THREADS", "2.5", "1024"},
        {"MULACC_NUM_THREADS", "1025", "1024"},    {"MULACC_NUM_THREADS", "4294967298", "1024"},
        {"MULACC_DISABLE", "vnni", "avx512_vnni"},
    };
    return cr_make_param_array(setting, table, COUNT(table));
}

ParameterizedTest(setting *bad, environment, a_bad_value_fails_every_call) {
    setenv(bad->name, bad->value, true);
    product p = dense_product(MULACC_F32, (sizes){2, 2, 2}, 0, ONES);
    product_refused(&p, MULACC_ERROR_ENVIRONMENT, bad->name);
    mulacc_info info = MULACC_INFO_INIT;
    assert_refused(mulacc_get_info(NULL, &info), MULACC_ERROR_ENVIRONMENT, bad->value);
    mulacc_context *context;
    assert_refused(mulacc_context_create(NULL, &context), MULACC_ERROR_ENVIRONMENT, bad->word);
    mulacc_packed *packed;
    assert_refused(mulacc_pack(NULL, &p.b, NULL, NULL, &packed), MULACC_ERROR_ENVIRONMENT,
                   bad->name);
}

Test(environment, case_and_blanks_do_not_matter) {
    setenv("MULACC_NUM_THREADS", " 7\t", true);
    mulacc_info info = info_with("MULACC_ISA", "  SCaLar \r\n");
    cr_assert_str_eq(info.isa, "scalar");
    cr_assert(info.threads == 7);
}

Test(environment, disabling_a_feature_disables_those_that_build_on_it) {
    cr_assert_str_eq(info_with("MULACC_DISABLE", "AVX2, neon").isa, "scalar");
}

Test(environment, empty_means_unset) {
    setenv("MULACC_NUM_THREADS", "", true);
    mulacc_info info = info_with("MULACC_ISA", "");
    cr_assert(info.threads >= 1 && info.threads <= sysconf(_SC_NPROCESSORS_CONF));
    bool has_vectors = strstr(info.features, "avx2") || strstr(info.features, "neon");
    cr_assert((strcmp(info.isa, "scalar") != 0) == has_vectors, "%s of %s", info.isa,
              info.features);
}

Test(environment, is_read_once_and_is_what_zero_threads_restores) {
    cr_assert(info_with("MULACC_NUM_THREADS", "7").threads == 7);
    assert_ok(mulacc_set_num_threads(3));
    cr_assert(info_with("MULACC_NUM_THREADS", "bad").threads == 3);
    assert_ok(mulacc_set_num_threads(0));
    cr_assert(info_with("MULACC_NUM_THREADS", "9").threads == 7);
}

/* What `calls` runs of `p` write to standard error. */
static char *error_output(const product *p, int calls) {
    FILE *capture = tmpfile();
    int saved = dup(STDERR_FILENO);
    cr_assert(capture && saved >= 0 && dup2(fileno(capture), STDERR_FILENO) >= 0);
    for (int i = 0; i < calls; i++)
        product_run(p);
    dup2(saved, STDERR_FILENO);
    close(saved);
    char *text = operand_memory(4096);
    cr_assert(pread(fileno(capture), text, 4095, 0) >= 0);
    fclose(capture);
    return text;
}

Test(verbose, prints_one_line_a_call) {
    setenv("MULACC_VERBOSE", "1", true);
    product p = dense_product(MULACC_F32, (sizes){123, 456, 789}, 0, ONES);
    mulacc_choice choice;
    assert_ok(product_query(&p, &choice));
    char *rest = error_output(&p, 3);
    for (int call = 0; call < 3; call++) {
        const char *line = strsep(&rest, "\n");
        const char *parts[] = {"123", "456", "789", choice.kernel, "thread"};
        for (int i = 0; i < COUNT(parts); i++)
            cr_assert(rest && strstr(line, parts[i]), "\"%s\" lacks '%s'", line, parts[i]);
    }
    cr_assert_str_empty(rest);
    cr_assert(all_equal(&p.out, 789));
}

static void check_silence(void) {
    product p = dense_product(MULACC_F32, (sizes){2, 3, 4}, 0, ONES);
    cr_assert_str_empty(error_output(&p, 1));
    cr_assert(all_equal(&p.out, 4));
    p.a.data = NULL;
    cr_assert_str_empty(error_output(&p, 1));
}

Test(verbose, is_off_by_default) {
    unsetenv("MULACC_VERBOSE");
    check_silence();
}

Test(verbose, is_off_at_zero) {
    setenv("MULACC_VERBOSE", "0", true);
    check_silence();
}
