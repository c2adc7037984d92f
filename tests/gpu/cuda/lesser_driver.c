/* Linked around the plug-in's objects, this makes a real GPU deny that it has memory pools, and its
 * driver lack what came after CUDA 12.0. */
#include <string.h>

enum { MEMORY_POOLS_SUPPORTED = 115, NOT_SUPPORTED = 801 };

/* NOLINTBEGIN(*-reserved-identifier, cert-dcl*, readability-identifier-naming): the linker's names
 */
int __real_cudaDeviceGetAttribute(int *value, int attribute, int device);
void *__real_dlsym(void *library, const char *name);

int __wrap_cudaDeviceGetAttribute(int *value, int attribute, int device) {
    const int status = __real_cudaDeviceGetAttribute(value, attribute, device);
    if (attribute == MEMORY_POOLS_SUPPORTED)
        *value = 0;
    return status;
}

int __wrap_cudaMemPoolCreate(void) { return NOT_SUPPORTED; }
int __wrap_cudaMallocFromPoolAsync(void) { return NOT_SUPPORTED; }
int __wrap_cudaFreeAsync(void) { return NOT_SUPPORTED; }

void *__wrap_dlsym(void *library, const char *name) {
    return strcmp(name, "cuCtxRecordEvent") == 0 ? NULL : __real_dlsym(library, name);
}
/* NOLINTEND(*-reserved-identifier, cert-dcl*, readability-identifier-naming) */
