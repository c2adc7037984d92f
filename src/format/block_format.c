/* The table of block formats. Its rows are in meson.build. */
#include "format/block_format.h"

#include <string.h>

#include "base/error.h"
#include "format/format_table.h"

extern const struct block_format BLOCK_FORMATS;
const struct block_format *const mla_block_formats[] = {BLOCK_FORMAT_ADDRESSES, NULL};

mulacc_status mla_find_block_format(const char *name, const struct block_format **format) {
    if (!name)
        return FAIL(MULACC_ERROR_ARGUMENT, "format is NULL; it must be one of %s",
                    BLOCK_FORMAT_NAMES);
    for (const struct block_format *const *row = mla_block_formats; *row; row++)
        if (strcmp((*row)->name, name) == 0) {
            *format = *row;
            return MULACC_OK;
        }
    return FAIL(MULACC_ERROR_ARGUMENT, "format is \"%.40s\"; it must be one of %s", name,
                BLOCK_FORMAT_NAMES);
}
