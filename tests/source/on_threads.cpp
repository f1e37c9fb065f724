// Runs the example's kernels on a CPU, with a thread for each of a warp's.

#include <barrier>
#include <thread>
#include <vector>

#define __device__
#define __global__

static thread_local struct {
    int x, y;
} blockIdx, threadIdx;

static std::barrier<> warp(32);

static int __shfl_xor_sync(unsigned, int value, int distance) {
    static int values[32];
    values[threadIdx.x] = value;
    warp.arrive_and_wait();
    const int other = values[threadIdx.x ^ distance];
    warp.arrive_and_wait();
    return other;
}

#include "matmul.cu"

extern "C" void run(const float *a, const float *b, int m, int n, int k, float amax, uint8_t **parts) {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 32; thread++) {
        threads.emplace_back([=] {
            threadIdx.x = thread;
            for (blockIdx.y = 0; blockIdx.y < m; blockIdx.y++) {
                for (blockIdx.x = 0; blockIdx.x < n / 32; blockIdx.x++) matmul_mxfp8(a, b, n, k, parts[0], parts[1]);
                for (blockIdx.x = 0; blockIdx.x < n / 512; blockIdx.x++) {
                    matmul_nvfp4(a, b, n, k, amax, parts[2], parts[3], (float *)parts[4]);
                }
            }
        });
    }
}
