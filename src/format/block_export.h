/* Reads a packed matrix in a block format back into a file's blocks. */
#ifndef MLA_FORMAT_BLOCK_EXPORT_H
#define MLA_FORMAT_BLOCK_EXPORT_H

#include "format/block_matrix.h"

/* The inverse of mla_pack_block_micropanel: writes the first `columns` columns of micro-panel
 * number `index`, one after another. */
void mla_export_block_micropanel(const struct block_matrix *from, int64_t index, uint8_t *to,
                                 int columns);

#endif
