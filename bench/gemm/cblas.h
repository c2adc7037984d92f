/* The two CBLAS calls that peers are timed through, declared here so that no peer's header is
 * needed. */
#ifndef BENCH_CBLAS_H
#define BENCH_CBLAS_H

enum { CBLAS_ROW_MAJOR = 101, CBLAS_NO_TRANS = 111, CBLAS_TRANS = 112 };

typedef void cblas_sgemm_function(int layout, int trans_a, int trans_b, int m, int n, int k,
                                  float alpha, const float *a, int lda, const float *b, int ldb,
                                  float beta, float *c, int ldc);
typedef void cblas_dgemm_function(int layout, int trans_a, int trans_b, int m, int n, int k,
                                  double alpha, const double *a, int lda, const double *b, int ldb,
                                  double beta, double *c, int ldc);

#endif
