/* The back ends that the library knows. */
#ifndef MLA_DEVICE_REGISTRY_H
#define MLA_DEVICE_REGISTRY_H

#include "device/backend.h"

/* Only a library that is built with its tests knows this type. */
enum { TEST_DEVICE = 1000 };

struct found_backend {
    const struct backend *table; /* NULL for the CPU */
    const char *name;
};

/* Finds the back end for a type of device, and opens its plug-in on first use. `argument` names the
 * type in a message. */
mulacc_status mla_find_backend(const char *argument, mulacc_device_type type,
                               struct found_backend *found);

#endif
