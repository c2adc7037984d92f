/* A program makes the C calls that a Python call with some key would, on the operands of this one.
 *
 * _repeat/program.py writes it, as 64-bit words:
 *
 *   counts       struct counts
 *   buffers      each array that the call allocates
 *   image        the structs that the steps point at, and then the steps
 *   relocations  pairs of a word of the image and a base, whose address is to be added to it
 *   result       what to return, in the form that result.h gives
 *
 * Base 0 is the image, the next are the call's operands in order, and the rest are the buffers. A
 * layout is a dtype, a rank, the sizes and then the strides. A buffer is ON_STACK, if it is no
 * larger than a scalar and no array of it is returned; or else the number of bytes to allocate if
 * it is to start on a cache line, or 0, and then a layout. A step is a function of the library,
 * MOST_ARGUMENTS integers and MOST_REALS doubles; or 0 for a copy, and then an address and a layout
 * for each of its destination and its source. */
#ifndef MLA_PYTHON_PROGRAM_H
#define MLA_PYTHON_PROGRAM_H

#include "key.h"

enum { MOST_ARGUMENTS = 12, MOST_REALS = 2, MOST_BUFFERS = 8, MOST_IMAGE_WORDS = 512 };
enum { ON_STACK = -1 };

struct counts {
    intptr_t buffers, image_words, first_step, relocations;
    intptr_t written_tensors; /* a bit for each operand whose version is to advance */
    intptr_t keeps_gil;       /* The steps take less time than handing it over would. */
};

/* Returns what the call does, or NULL with an exception set. The caller holds the operands. */
struct object *mla_run_program(const struct host *host, const struct counts *program,
                               const struct key *key);

#endif
