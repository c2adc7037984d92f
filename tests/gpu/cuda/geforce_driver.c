/* Linked around the plug-in's objects, this gives a real GPU the limits of a GeForce RTX 40: the
 * compute capability 8.9, and 99 KiB of shared memory for a block. */
enum { MAJOR = 75, MINOR = 76, SM_SHARED_BYTES = 81, BLOCK_SHARED_BYTES = 97 }; /* of a device */
enum { DYNAMIC_SHARED_BYTES = 8 };                                              /* of a kernel */
enum { MOST_SHARED_BYTES = 99 * 1024, INVALID_VALUE = 1 };

/* NOLINTBEGIN(*-reserved-identifier, cert-dcl*, readability-identifier-naming): the linker's names
 */
int __real_cudaDeviceGetAttribute(int *value, int attribute, int device);
int __real_cudaFuncSetAttribute(const void *kernel, int attribute, int value);

int __wrap_cudaDeviceGetAttribute(int *value, int attribute, int device) {
    const int status = __real_cudaDeviceGetAttribute(value, attribute, device);
    if (attribute == MAJOR || attribute == MINOR)
        *value = attribute == MAJOR ? 8 : 9;
    if (attribute == SM_SHARED_BYTES || attribute == BLOCK_SHARED_BYTES)
        *value = MOST_SHARED_BYTES + (attribute == SM_SHARED_BYTES ? 1024 : 0);
    return status;
}

int __wrap_cudaFuncSetAttribute(const void *kernel, int attribute, int value) {
    if (attribute == DYNAMIC_SHARED_BYTES && value > MOST_SHARED_BYTES)
        return INVALID_VALUE;
    return __real_cudaFuncSetAttribute(kernel, attribute, value);
}
/* NOLINTEND(*-reserved-identifier, cert-dcl*, readability-identifier-naming) */
