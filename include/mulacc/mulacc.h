/* The whole of mulacc's C API. Each header below is the reference for its part. */
#ifndef MULACC_MULACC_H
#define MULACC_MULACC_H

#include "conv.h"
#include "convert.h"
#include "device.h"
#include "epilogue.h"
#include "fft.h"
#include "gemm.h"
#include "nn.h"
#include "runtime.h"
#include "signal.h"
#include "tensor.h"
#include "training.h"

#endif
