/* The calls that one input can become. */
#ifndef FUZZ_FAMILIES_H
#define FUZZ_FAMILIES_H

#include "call.h"

void fuzz_runtime(void);
void fuzz_convert(void);
void fuzz_gemm(void);
void fuzz_blocks(void);
void fuzz_conv(void);
void fuzz_fft(void);
void fuzz_signal(void);
void fuzz_nn(void);
void fuzz_training(void);

#endif
