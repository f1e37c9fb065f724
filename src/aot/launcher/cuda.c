// CUDA's driver API. Link with -lcuda.

#include <cuda.h>

typedef CUstream driver_stream;

static int load_module(void **module, const void *image) {
    CUmodule loaded = NULL;
    CUresult status = cuModuleLoadData(&loaded, image);
    *module = status == CUDA_SUCCESS ? loaded : NULL;
    return (int)status;
}

static int find_function(void **function, void *module, const char *name) {
    CUfunction found = NULL;
    CUresult status = cuModuleGetFunction(&found, (CUmodule)module, name);
    *function = found;
    return (int)status;
}

static int unload_module(void *module) { return (int)cuModuleUnload((CUmodule)module); }

static int queue_zeros(void *address, size_t bytes, driver_stream stream) {
    return (int)cuMemsetD8Async((CUdeviceptr)(uintptr_t)address, 0, bytes, stream);
}

static int queue_function(void *function, const unsigned blocks[3], unsigned threads, uint64_t words[WORDS],
                          driver_stream stream) {
    void *each[WORDS];
    for (int word = 0; word < WORDS; word++) each[word] = &words[word];
    return (int)cuLaunchKernel((CUfunction)function, blocks[0], blocks[1], blocks[2], threads, 1, 1, 0, stream,
                               each, NULL);
}
