// What backend.cu puts in the table. Each family's device.h defines its problems.
#pragma once

#include "backends/cuda/runtime/runtime.cuh"

void lay_out_matrix(mulacc_tensor *b);
void lay_out_filter(mulacc_tensor *w, bool transposed);

template <class Problem>
using operator_function = mulacc_status(session &s, const Problem &problem, mulacc_choice *choice);

struct device_add_norm;
struct device_attention;
struct device_batch_norm;
struct device_conv;
struct device_cross_entropy;
struct device_elementwise;
struct device_fft;
struct device_grouped;
struct device_groups;
struct device_pool;
struct device_product;
struct device_random;
struct device_rope;
struct device_rows;
struct device_signal;
struct device_walk;

operator_function<device_product> run_gemm;
operator_function<device_grouped> run_grouped;
operator_function<device_rows> run_unpack;
operator_function<device_walk> run_convert, run_choose_scales;
operator_function<device_walk> run_convert_fp8, run_choose_fp8_scales;
operator_function<device_product> run_gemm_fp8;
operator_function<device_conv> run_conv;
operator_function<device_fft> run_fft;
operator_function<device_signal> run_signal;
operator_function<device_elementwise> run_elementwise;
operator_function<device_groups> run_reduce, run_top_k, run_indexed, run_softmax, run_norm;
operator_function<device_add_norm> run_add_norm;
operator_function<device_rope> run_rope;
operator_function<device_pool> run_pool, run_pool_gradient;
operator_function<device_batch_norm> run_batch_norm;
operator_function<device_cross_entropy> run_cross_entropy;
operator_function<device_random> run_random;
operator_function<device_attention> run_attention;
