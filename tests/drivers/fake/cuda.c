/* libcuda, with the declarations, symbol names and constants of NVIDIA's header. */
#define FIRST_BOUND -1
#include "device.h"

#include <cuda.h>

static char contexts[2];

CUresult cuInit(unsigned flags) {
    REQUIRE(flags == 0);
    initialized = atoi(setting("FAKE_DEVICES", "2")) > 0;
    return initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_ERROR_NO_DEVICE       ? "CUDA_ERROR_NO_DEVICE"
            : error == CUDA_ERROR_INVALID_PTX   ? "CUDA_ERROR_INVALID_PTX"
            : error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY"
            : error == CUDA_ERROR_NOT_FOUND     ? "CUDA_ERROR_NOT_FOUND"
                                                : NULL;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **meaning) { return *meaning = "faked", 0; }
CUresult cuDeviceGetCount(int *count) { return *count = 2, 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, 0; }
CUresult cuDeviceGetName(char *name, int length, CUdevice device) { return snprintf(name, length, "Fake GPU"), 0; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    int capability = atoi(setting("FAKE_ARCHITECTURE", "sm_90") + 3);
    int is_major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    REQUIRE(device == bound && (is_major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    return *value = is_major ? capability / 10 : capability % 10, 0;
}

#ifndef TOO_OLD
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    return *context = (CUcontext)&contexts[device], 0;
}
#endif

CUresult cuCtxGetCurrent(CUcontext *context) { return *context = bound < 0 ? NULL : (CUcontext)&contexts[bound], 0; }
CUresult cuCtxSetCurrent(CUcontext context) { return bound = context ? (char *)context - contexts : -1, 0; }
CUresult cuCtxGetDevice(CUdevice *device) { return REQUIRE(bound >= 0), *device = bound, 0; }

CUresult cuMemGetInfo(size_t *free, size_t *total) { return REQUIRE(bound >= 0), *free = free_bytes(), *total = -1, 0; }

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    return (*address = (CUdeviceptr)allocate(bytes)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr address) { return release((void *)address); }

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
    return transfer("upload", (void *)to, from, (void *)to, bytes);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
    return transfer("download", to, (void *)from, (void *)from, bytes);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return copy((void *)to, (void *)from, bytes, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream) {
    return fill((void *)to, byte, bytes, stream);
}

CUresult cuModuleLoadData(CUmodule *module, const void *ptx) {
    if (fails("load")) return CUDA_ERROR_INVALID_PTX;
    char target[16];
    REQUIRE(sscanf(strstr(ptx, ".target"), ".target %15s", target) == 1);
    note("target name=%s", target);
    return *module = load(ptx, strlen(ptx)), 0;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *ptx, unsigned count, CUjit_option *options, void **values) {
    REQUIRE(count == 2 && options[0] == CU_JIT_ERROR_LOG_BUFFER && options[1] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
    if (fails("load")) {
        memset(values[0], 0, (size_t)values[1]);
        strcpy(values[0], "ptxas fatal: Unsupported .version");
    }
    return cuModuleLoadData(module, ptx);
}

CUresult cuModuleUnload(CUmodule module) { return unload(module); }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    char head[100];
    snprintf(head, sizeof head, ".entry %s(", name);
    const char *text = search(module, head);
    if (!text || fails_for("function", name)) return CUDA_ERROR_NOT_FOUND;
    size_t parameters = 0;
    for (; *text != ')'; text++) parameters += !strncmp(text, ".param .u64", 11) || !strncmp(text, ".param .b64", 11);
    return *function = create(FUNCTION, strdup(name), parameters), 0;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads_x, unsigned threads_y,
                        unsigned threads_z, unsigned shared, CUstream stream, void **parameters, void **extra) {
    REQUIRE(parameters && !extra);
    /* A status that no header has. */
    if (fails_for("launch", find(FUNCTION, function, 0, 0)->data)) return 12345;
    uint64_t words[MOST_WORDS];
    size_t count = find(FUNCTION, function, 0, 0)->size;
    REQUIRE(count <= MOST_WORDS);
    for (size_t word = 0; word < count; word++) words[word] = *(uint64_t *)parameters[word];
    return launch(function, (unsigned[]){x, y, z}, (unsigned[]){threads_x, threads_y, threads_z}, shared, stream, words,
                  count);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    return REQUIRE(flags == CU_STREAM_NON_BLOCKING), *stream = create_stream(), 0;
}

CUresult cuStreamDestroy(CUstream stream) { return destroy(STREAM, stream); }
CUresult cuStreamSynchronize(CUstream stream) { return synchronize(stream); }

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    return REQUIRE(mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), begin_capture(stream);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) { return *graph = end_capture(), 0; }
CUresult cuGraphDestroy(CUgraph graph) { return destroy(GRAPH, graph); }

CUresult cuGraphInstantiateWithFlags(CUgraphExec *instance, CUgraph graph, unsigned long long flags) {
    return REQUIRE(flags == 0), *instance = instantiate(graph), 0;
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) { return replay(instance, stream); }
CUresult cuGraphExecDestroy(CUgraphExec instance) { return destroy(INSTANCE, instance); }
