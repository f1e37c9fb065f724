// The code, loaded on one device. Any number of threads may launch it at once. The fields are private.
typedef struct @NAME@_kernel {
    void *module;
    void *functions[@FUNCTIONS@];
} @NAME@_kernel;

// What a @STREAM_NAMES@ points to.
struct @STREAM@;

// The bytes of a buffer, such as NARROWCAST_CODES or NARROWCAST_WORKSPACE, for the shape, the groups and its own
// stride in `args`. It is 0 for a buffer that the kernel does not use, and a negative status if they are refused.
int64_t @NAME@_bytes(const narrowcast_args *args, int buffer);

// The functions below return 0, a negative status, or the driver's own positive error number.

// Loads the code into this thread's current @PLACE@. After a failure there is nothing to unload.
int @NAME@_load(@NAME@_kernel *kernel);

// Unloads the code, once its work has run and no graph needs it. Its @PLACE@ must be current.
int @NAME@_unload(@NAME@_kernel *kernel);

// Queues the operation on a stream. It allocates nothing and waits for nothing, so a graph can capture it, and after
// a negative status it has queued nothing. The kernel's @PLACE@ must be current, and the pointers in `args` are the
// device's. Outputs and the workspace overlap no other buffer. The workspace may hold anything, and is aligned to
// 8 bytes. Only the device reads `group_ends`, and it clamps those that are out of order or range.
int @FUNCTION@(const @NAME@_kernel *kernel, const narrowcast_args *args, struct @STREAM@ *stream);
