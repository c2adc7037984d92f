#include "host.h"

#include <dlfcn.h>
#include <string.h>

struct host host;

static const struct {
    void *member;
    const char *symbol;
} needs[] = {
    {&host.device_type, "aoti_torch_get_device_type"},
    {&host.layout, "aoti_torch_get_layout"},
    {&host.dtype, "aoti_torch_get_dtype"},
    {&host.rank, "aoti_torch_get_dim"},
    {&host.sizes, "aoti_torch_get_sizes"},
    {&host.strides, "aoti_torch_get_strides"},
    {&host.data_to_read, "torch_get_const_data_ptr"},
    {&host.data_to_write, "torch_get_mutable_data_ptr"},
    {&host.new_undefined, "aoti_torch_new_uninitialized_tensor"},
    {&host.new_strided, "aoti_torch_empty_strided"},
    {&host.release, "aoti_torch_delete_tensor_object"},
    {&host.cpu, "aoti_torch_device_type_cpu"},
    {&host.strided, "aoti_torch_layout_strided"},
    {&host.f32, "aoti_torch_dtype_float32"},
    {&host.f64, "aoti_torch_dtype_float64"},
    {&host.bf16, "aoti_torch_dtype_bfloat16"},
    {&host.f16, "aoti_torch_dtype_float16"},
    {&host.cf32, "aoti_torch_dtype_complex64"},
    {&host.cf64, "aoti_torch_dtype_complex128"},
    {&host.threads, "_ZN2at15get_num_threadsEv"},
    {&host.settings, "_ZN2at13globalContextEv"},
    {&host.f32_precision, "_ZNK2at7Context16float32PrecisionENS_14Float32BackendENS_9Float32OpE"},
    {&host.fill_by_symmetry,
     "_ZN2at6native34_fft_fill_with_conjugate_symmetry_ERKNS_6TensorEN3c108ArrayRefIlEE"},
};

const char *find_host(void *library) {
    for (size_t i = 0; i < sizeof needs / sizeof *needs; i++) {
        void *address = dlsym(library, needs[i].symbol);
        if (!address)
            return needs[i].symbol;
        memcpy(needs[i].member, &address, sizeof address);
    }
    return NULL;
}
