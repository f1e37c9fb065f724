/* libamdhip64, with the declarations, structs and constants of AMD's header. */
#define FIRST_BOUND 0
#include "device.h"

#define __HIP_PLATFORM_AMD__
#include <elf.h>
#include <hip/hip_runtime_api.h>

/* From HIP 6 on, the header renames these, and the library keeps the old symbol for the old struct. */
#ifdef hipGetDeviceProperties
#undef hipGetDeviceProperties
#undef hipDeviceProp_t
#include <hip/hip_deprecated.h>
#define hipDeviceProp_t hipDeviceProp_tR0000
#endif

hipError_t hipInit(unsigned flags) { return REQUIRE(flags == 0), initialized = 1, 0; }

const char *hipGetErrorName(hipError_t error) {
    return error == hipErrorNoDevice         ? "hipErrorNoDevice"
           : error == hipErrorNoBinaryForGpu ? "hipErrorNoBinaryForGpu"
           : error == hipErrorOutOfMemory    ? "hipErrorOutOfMemory"
           : error == hipErrorNotFound       ? "hipErrorNotFound"
                                             : "hipErrorUnknown";
}

hipError_t hipGetDeviceCount(int *count) {
    return (*count = atoi(setting("FAKE_DEVICES", "2"))) ? hipSuccess : hipErrorNoDevice;
}

hipError_t hipGetDevice(int *device) { return *device = bound, 0; }
hipError_t hipSetDevice(int device) { return REQUIRE(device == 0 || device == 1), bound = device, 0; }

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
    REQUIRE(device == bound);
    memset(properties, 'x', sizeof *properties);
    strcpy(properties->name, "Fake GPU");
    sprintf(properties->gcnArchName, "%s:sramecc+:xnack-", setting("FAKE_ARCHITECTURE", "gfx942"));
    return hipSuccess;
}

hipError_t hipMemGetInfo(size_t *free, size_t *total) { return *free = free_bytes(), *total = -1, 0; }
hipError_t hipMalloc(void **address, size_t bytes) { return (*address = allocate(bytes)) ? 0 : hipErrorOutOfMemory; }
hipError_t hipFree(void *address) { return release(address); }

/* HIP 7 makes the source `const`. */
#if HIP_VERSION_MAJOR >= 7
#define SOURCE const void *
#else
#define SOURCE void *
#endif
hipError_t hipMemcpyHtoD(hipDeviceptr_t to, SOURCE from, size_t bytes) { return transfer("upload", to, from, to, bytes); }

hipError_t hipMemcpyDtoH(void *to, hipDeviceptr_t from, size_t bytes) {
    return transfer("download", to, from, from, bytes);
}

hipError_t hipMemcpyDtoDAsync(hipDeviceptr_t to, hipDeviceptr_t from, size_t bytes, hipStream_t stream) {
    return copy(to, from, bytes, stream);
}

hipError_t hipMemsetD8Async(hipDeviceptr_t to, unsigned char byte, size_t bytes, hipStream_t stream) {
    return fill(to, byte, bytes, stream);
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    const Elf64_Ehdr *elf = image;
    REQUIRE((uintptr_t)image % _Alignof(Elf64_Ehdr) == 0);
    REQUIRE(!memcmp(elf->e_ident, ELFMAG, SELFMAG) && elf->e_machine == EM_AMDGPU);
    if (fails("load")) return hipErrorNoBinaryForGpu;
    return *module = load(image, elf->e_shoff + elf->e_shnum * elf->e_shentsize), 0;
}

hipError_t hipModuleUnload(hipModule_t module) { return unload(module); }

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    char descriptor[100];
    snprintf(descriptor, sizeof descriptor, "%s.kd", name);
    if (!search(module, descriptor) || fails_for("function", name)) return hipErrorNotFound;
    return *function = create(FUNCTION, strdup(name), 0), 0;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned threads_x,
                                 unsigned threads_y, unsigned threads_z, unsigned shared, hipStream_t stream,
                                 void **parameters, void **extra) {
    REQUIRE(!parameters && extra[0] == HIP_LAUNCH_PARAM_BUFFER_POINTER);
    REQUIRE(extra[2] == HIP_LAUNCH_PARAM_BUFFER_SIZE && extra[4] == HIP_LAUNCH_PARAM_END);
    if (fails_for("launch", find(FUNCTION, function, 0, 0)->data)) return hipErrorUnknown;
    return launch(function, (unsigned[]){x, y, z}, (unsigned[]){threads_x, threads_y, threads_z}, shared, stream,
                  extra[1], *(size_t *)extra[3] / 8);
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) {
    return REQUIRE(flags == hipStreamNonBlocking), *stream = create_stream(), 0;
}

hipError_t hipStreamDestroy(hipStream_t stream) { return destroy(STREAM, stream); }
hipError_t hipStreamSynchronize(hipStream_t stream) { return synchronize(stream); }

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
    return REQUIRE(mode == hipStreamCaptureModeThreadLocal), begin_capture(stream);
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t *graph) { return *graph = end_capture(), 0; }
hipError_t hipGraphDestroy(hipGraph_t graph) { return destroy(GRAPH, graph); }

#ifndef TOO_OLD
hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t *instance, hipGraph_t graph, unsigned long long flags) {
    return REQUIRE(flags == 0), *instance = instantiate(graph), 0;
}
#endif

hipError_t hipGraphLaunch(hipGraphExec_t instance, hipStream_t stream) { return replay(instance, stream); }
hipError_t hipGraphExecDestroy(hipGraphExec_t instance) { return destroy(INSTANCE, instance); }
