// HIP's module API. Link with -lamdhip64.

#ifndef __HIP_PLATFORM_AMD__
#define __HIP_PLATFORM_AMD__
#endif
#include <hip/hip_runtime_api.h>

typedef hipStream_t driver_stream;

static int load_module(void **module, const void *image) {
    hipModule_t loaded = NULL;
    hipError_t status = hipModuleLoadData(&loaded, image);
    *module = status == hipSuccess ? loaded : NULL;
    return (int)status;
}

static int find_function(void **function, void *module, const char *name) {
    hipFunction_t found = NULL;
    hipError_t status = hipModuleGetFunction(&found, (hipModule_t)module, name);
    *function = found;
    return (int)status;
}

static int unload_module(void *module) { return (int)hipModuleUnload((hipModule_t)module); }

static int queue_zeros(void *address, size_t bytes, driver_stream stream) {
    return (int)hipMemsetD8Async(address, 0, bytes, stream);
}

static int queue_function(void *function, const unsigned blocks[3], unsigned threads, uint64_t words[WORDS],
                          driver_stream stream) {
    size_t bytes = WORDS * sizeof *words;
    void *packed[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, words, HIP_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                      HIP_LAUNCH_PARAM_END};
    return (int)hipModuleLaunchKernel((hipFunction_t)function, blocks[0], blocks[1], blocks[2], threads, 1, 1, 0,
                                      stream, NULL, packed);
}
