/* Reports of bad arguments, as the reference BLAS makes them. A program may replace either handler.
 */
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "compat/blas/state.h"
#include "mulacc/blas/cblas.h"

/* While a CBLAS call reports an error, whether it was row-major. The reference's tests link to
 * these. */
MULACC_API int RowMajorStrg, CBLAS_CallFromC;

enum { LONGEST_NAME = 32 };

/* C callers leave out the length, and Fortran's names have no terminator, so either ends the name.
 */
MULACC_API void xerbla_(const char *name, const int *argument, size_t length) {
    int used = 0;
    while (used < LONGEST_NAME && (used < 2 || (size_t)used < length) &&
           (isalnum((unsigned char)name[used]) || name[used] == '_'))
        used++;
    fprintf(stderr, "mulacc BLAS: argument %d of %.*s has an illegal value\n", *argument, used,
            name);
}

MULACC_API void xerbla_array_(const char *letters, const int *length, const int *argument) {
    char name[LONGEST_NAME];
    memset(name, ' ', sizeof name);
    memcpy(name, letters, min64(max64(0, *length), LONGEST_NAME));
    xerbla_(name, argument, sizeof name);
}

/* Integer results fill the register, for callers whose INTEGER and LOGICAL have 64 bits. */
MULACC_API int64_t lsame_(const char *a, const char *b) {
    return *a == *b || ((*a ^ *b) == 32 && (unsigned)((*a | 32) - 'a') < 26);
}

/* A row-major call reports the arguments of its column-major equal, in which these have changed
 * places. */
static int as_the_caller_counts(int argument, const char *routine) {
    static const struct {
        const char *name;
        int pair[2][2];
    } swaps[] = {{"gemm", {{4, 5}, {9, 11}}}, {"gemmt", {{9, 11}}},
                 {"gemmtr", {{9, 11}}},       {"gemm_batch_strided", {{4, 5}, {9, 12}}},
                 {"symm", {{4, 5}}},          {"hemm", {{4, 5}}},
                 {"trmm", {{6, 7}}},          {"trsm", {{6, 7}}},
                 {"gemv", {{3, 4}}},          {"gbmv", {{3, 4}, {5, 6}}},
                 {"ger", {{2, 3}, {6, 8}}},   {"geru", {{2, 3}, {6, 8}}},
                 {"gerc", {{2, 3}, {6, 8}}},  {"her2", {{6, 8}}},
                 {"hpr2", {{6, 8}}}};
    const size_t prefix = strlen("cblas_d");
    for (int i = 0; i < COUNT(swaps) && strlen(routine) > prefix; i++)
        for (int j = 0; j < 4 && strcmp(routine + prefix, swaps[i].name) == 0; j++)
            if (swaps[i].pair[j / 2][j % 2] == argument)
                return swaps[i].pair[j / 2][!(j % 2)];
    return argument;
}

void cblas_xerbla(int argument, const char *routine, const char *format, ...) {
    if (argument)
        fprintf(stderr, "mulacc BLAS: argument %d of %s has an illegal value\n",
                RowMajorStrg ? as_the_caller_counts(argument, routine) : argument, routine);
    va_list values;
    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
}

void mla_blas_refuse(struct caller caller, int argument) {
    if (caller.through != FROM_FORTRAN) {
        RowMajorStrg = caller.through == ROW_MAJOR;
        cblas_xerbla(argument + 1, caller.name, "");
        RowMajorStrg = 0;
        return;
    }
    /* Fortran's handlers expect capitals, and at least six letters or spaces. */
    char name[LONGEST_NAME] = "      ";
    size_t length = 0;
    for (; caller.name[length + 1]; length++)
        name[length] =
            (char)(caller.name[length] >= 'a' ? caller.name[length] - 32 : caller.name[length]);
    xerbla_(name, &argument, max64(6, (int64_t)length));
}
