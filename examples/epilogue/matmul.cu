// Matrix products that store their results quantized. It compiles as CUDA and as HIP:
//
//     narrowcast compile --recipe mxfp8 --name mxfp8 --input f32 --emit c --target sm_90 -o .
//     narrowcast compile --recipe nvfp4 --name nvfp4 --input f32 --emit c --target sm_90 -o .
//     nvcc -arch=sm_90 -I. -c matmul.cu
//
// `a` is M by K and `b` is K by N, both row-major. The products are plain loops, which stand in for yours.

#ifdef __HIP__
#include <hip/hip_runtime.h>
#define SHUFFLE_XOR(value, distance) __shfl_xor(value, distance)
#else
#define SHUFFLE_XOR(value, distance) __shfl_xor_sync(0xffffffffu, value, distance)
#endif

#include "mxfp8.h"
#include "nvfp4.h"

static __device__ float product(const float *a, const float *b, int row, int column, int n, int k) {
    float sum = 0.0f;
    for (int i = 0; i < k; i++) sum += a[row * k + i] * b[i * n + column];
    return sum;
}

// Each thread has one result, so 32 threads share a tile and use the pieces. Launch N / 32 by M blocks of 32 threads.
extern "C" __global__ void matmul_mxfp8(const float *a, const float *b, int n, int k, uint8_t *codes, uint8_t *scales) {
    const int row = blockIdx.y;
    const int column = blockIdx.x * 32 + threadIdx.x;
    const float x = product(a, b, row, column, n, k);

    mxfp8_tile_summary summary = mxfp8_tile_add(mxfp8_tile_start(), x);
    for (int distance = 16; distance > 0; distance /= 2) {
        const mxfp8_tile_summary other = {SHUFFLE_XOR(summary.key, distance)};
        summary = mxfp8_tile_merge(summary, other);
    }
    const mxfp8_tile_values tile = mxfp8_tile_scales(summary);
    codes[row * n + column] = mxfp8_encode(tile, x);
    if (threadIdx.x == 0) scales[row * (n / 32) + blockIdx.x] = tile.scale;
}

// Each thread has a whole tile of 16 results. `amax` is the largest magnitude of all results, from an earlier pass.
// Launch N / 512 by M blocks of 32 threads.
extern "C" __global__ void matmul_nvfp4(const float *a, const float *b, int n, int k, float amax, uint8_t *codes,
                                        uint8_t *scales, float *global_scale) {
    const int row = blockIdx.y;
    const int first = (blockIdx.x * 32 + threadIdx.x) * 16;
    float x[16];
#pragma unroll
    for (int i = 0; i < 16; i++) x[i] = product(a, b, row, first + i, n, k);

    const nvfp4_tensor_summary tensor = nvfp4_tensor_add(nvfp4_tensor_start(), amax);
    const int element = row * n + first;
    nvfp4_quantize_block(x, tensor, &codes[element / 2], &scales[element / 16]);
    if (element == 0) *global_scale = nvfp4_tensor_scales(tensor).global_scale;
}
