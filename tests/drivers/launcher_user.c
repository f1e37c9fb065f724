// A user of launchers for both vendors, and of a CPU's kernel. It loads one, captures a launch on a tensor and one on
// an empty tensor, and prints those three statuses. What does not depend on the driver, it checks itself.
#include "back.h"
#include "nvfp4.h"
#include "on_cpu.h"
#include "on_hip.h"

#define __HIP_PLATFORM_AMD__
#include <assert.h>
#include <cuda.h>
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <string.h>

// The fakes only log addresses.
static narrowcast_args tensor(size_t rows) {
    narrowcast_args args = {.size = sizeof args, .rows = rows, .columns = 64};
    args.global_scale = (void *)0x1000;
    if (rows > 0) args.input = (void *)0x2000, args.codes = (void *)0x3000, args.workspace = (void *)0x4000;
    return args;
}

#define USE(name, stream, begin_capture, end_capture)                                                          \
    name##_kernel kernel;                                                                                      \
    memset(&kernel, 0xff, sizeof kernel);                                                                      \
    struct {                                                                                                   \
        narrowcast_args args;                                                                                  \
        uint64_t added;                                                                                        \
    } later = {tensor(3), 0};                                                                                  \
    later.args.size = sizeof later;                                                                            \
    narrowcast_args empty = tensor(0), earlier = tensor(3);                                                    \
    earlier.size = NARROWCAST_ARGS_FIRST_SIZE - 1;                                                             \
    assert(name##_bytes(&later.args, NARROWCAST_CODES) == 3 * 64);                                             \
    assert(name##_bytes(&later.args, -1) == NARROWCAST_ERROR_UNKNOWN_BUFFER);                                  \
    assert(name##_bytes(&later.args, NARROWCAST_FIELD_7 + 1) == NARROWCAST_ERROR_UNKNOWN_BUFFER);              \
    assert(name##_bytes(&earlier, NARROWCAST_CODES) == NARROWCAST_ERROR_ARGS_SIZE);                            \
    assert(name##_bytes(NULL, NARROWCAST_CODES) == NARROWCAST_ERROR_NULL_POINTER);                             \
    assert(name##_load(NULL) == NARROWCAST_ERROR_NULL_POINTER);                                                \
    assert(name##_unload(NULL) == NARROWCAST_ERROR_NULL_POINTER);                                              \
    assert(name##_quantize(NULL, &later.args, stream) == NARROWCAST_ERROR_NULL_POINTER);                       \
    int loaded = name##_load(&kernel);                                                                         \
    printf("%d", loaded);                                                                                      \
    if (loaded == 0) {                                                                                         \
        assert(name##_quantize(&kernel, NULL, stream) == NARROWCAST_ERROR_NULL_POINTER);                       \
        assert(name##_quantize(&kernel, &earlier, stream) == NARROWCAST_ERROR_ARGS_SIZE);                      \
        later.added = (uint64_t)1 << 63;                                                                       \
        assert(name##_quantize(&kernel, &later.args, stream) == NARROWCAST_ERROR_ARGS_SIZE);                   \
        assert(name##_bytes(&later.args, NARROWCAST_CODES) == NARROWCAST_ERROR_ARGS_SIZE);                     \
        later.added = 0;                                                                                       \
        begin_capture;                                                                                         \
        printf(" %d", name##_quantize(&kernel, &later.args, stream));                                          \
        printf(" %d", name##_quantize(&kernel, &empty, stream));                                               \
        end_capture;                                                                                           \
        assert(name##_unload(&kernel) == 0);                                                                   \
    }                                                                                                          \
    assert(name##_quantize(&kernel, &later.args, stream) == NARROWCAST_ERROR_NULL_POINTER);                    \
    assert(name##_unload(&kernel) == 0)

static void use_cuda(void) {
    CUcontext context;
    CUstream stream;
    CUgraph graph;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 1);
    cuCtxSetCurrent(context);
    cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    USE(nvfp4, stream, cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
        (cuStreamEndCapture(stream, &graph), cuGraphDestroy(graph)));
    cuStreamDestroy(stream);
}

static void use_hip(void) {
    hipStream_t stream;
    hipGraph_t graph;
    hipInit(0);
    hipSetDevice(1);
    hipStreamCreateWithFlags(&stream, hipStreamNonBlocking);
    USE(on_hip, stream, hipStreamBeginCapture(stream, hipStreamCaptureModeThreadLocal),
        (hipStreamEndCapture(stream, &graph), hipGraphDestroy(graph)));
    hipStreamDestroy(stream);
}

int main(int count, char **words) {
    narrowcast_args args = tensor(3);
    assert(count == 2 && back_bytes(&args, NARROWCAST_OUTPUT) == 3 * 64 * 4);
    args.size = NARROWCAST_ARGS_MAX_SIZE + 1;
    assert(back_bytes(&args, NARROWCAST_OUTPUT) == NARROWCAST_ERROR_ARGS_SIZE);
    args.size = NARROWCAST_ARGS_FIRST_SIZE;
    for (args.input_stride = 0; args.input_stride < 2; args.input_stride++) {
        assert(nvfp4_bytes(&args, NARROWCAST_CODES) == 3 * 64);
        for (int buffer = NARROWCAST_INPUT; buffer < NARROWCAST_WORKSPACE; buffer++)
            assert(nvfp4_bytes(&args, buffer) == on_cpu_bytes(&args, buffer));
    }
    (strcmp(words[1], "cuda") == 0 ? use_cuda : use_hip)();
    return 0;
}
