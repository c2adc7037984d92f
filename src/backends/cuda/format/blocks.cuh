// The operators for block formats. gemm/pack/device.h defines their problems.
#pragma once

#include "backends/cuda/operators.cuh"

struct device_block_copy;
struct device_block_product;
struct device_block_rows;

operator_function<device_block_copy> run_block_copy;
operator_function<device_block_product> run_block_gemm;
operator_function<device_block_rows> run_block_unpack;
