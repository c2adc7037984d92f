/* Reads CSV files of shapes, whose headings say what the rows are and where each column is. */
#ifndef BENCH_SHAPE_FILE_H
#define BENCH_SHAPE_FILE_H

typedef enum shape_kind { PRODUCTS, LAYERS, TRANSFORMS, SHAPE_KINDS } shape_kind;

/* The places in shape_row.value. A layer has the numbers of --layer, and then its count. A type or
 * a kind is an index into its list of names. */
enum { GEMM_TYPE, GEMM_M, GEMM_N, GEMM_K, GEMM_TRANS_A, GEMM_TRANS_B };
enum { FFT_KIND, FFT_TYPE, FFT_SHAPE, FFT_BATCH };
enum { MOST_VALUES = 15, LONGEST_SET = 64, LONGEST_NAME = 128 };

typedef struct shape_row {
    shape_kind kind;
    const char *path;
    int line;
    char set[LONGEST_SET + 1], name[LONGEST_NAME + 1]; /* the name may be empty */
    int value[MOST_VALUES];
    char lengths[40]; /* of a transform, such as 64x64 */
} shape_row;

typedef struct shape_table {
    shape_row *rows; /* for free() */
    int count;
} shape_table;

/* Appends the file's rows, or fails with the line and the column of what is wrong. */
void read_shape_file(const char *path, shape_table *table);

#endif
