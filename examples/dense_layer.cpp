// The dense layer of dense_layer.c from C++, with the weights packed once for repeated use.
#include <array>
#include <iostream>
#include <memory>
#include <mulacc/mulacc.h>
#include <stdexcept>

namespace {

constexpr int64_t m = 2, k = 3, n = 2;

void check(mulacc_status status) {
    if (status != MULACC_OK) {
        throw std::runtime_error(mulacc_error_message());
    }
}

using Packed = std::unique_ptr<mulacc_packed, decltype(&mulacc_packed_destroy)>;

Packed pack(const mulacc_tensor &weights) {
    mulacc_packed *packed = nullptr;
    check(mulacc_pack(nullptr, &weights, nullptr, nullptr, &packed));
    return {packed, mulacc_packed_destroy};
}

void dense_layer(const mulacc_tensor &x, const Packed &weights, const mulacc_tensor &bias,
                 const mulacc_tensor &y) {
    mulacc_epilogue epilogue = MULACC_EPILOGUE_INIT;
    epilogue.bias = &bias;
    epilogue.activation = MULACC_RELU;
    check(mulacc_gemm(nullptr, &x, mulacc_packed_tensor(weights.get()), &y, &epilogue, nullptr));
}

} // namespace

int main() try {
    const std::array<float, (m * k)> x = {1, 2, 3, 4, 5, 6};
    const std::array<float, (k * n)> w = {1, -1, 0, 2, 1, 0};
    const std::array<float, n> bias = {0.5F, -4};
    const std::array<float, (m * n)> expected = {4.5F, 0, 10.5F, 2};
    std::array<float, (m * n)> y{};

    const Packed weights = pack(mulacc_matrix(w.data(), MULACC_F32, k, n));
    dense_layer(mulacc_matrix(x.data(), MULACC_F32, m, k), weights,
                mulacc_vector(bias.data(), MULACC_F32, n),
                mulacc_matrix(y.data(), MULACC_F32, m, n));

    for (const float value : y) {
        std::cout << value << '\n';
    }
    return y == expected ? 0 : 1;
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
