/* What both fake drivers share: two devices whose memory is malloc's and whose kernels compute nothing.
 * Calls are logged in the same words for both vendors, and one that a real driver forbids aborts the process.
 *
 * FAKE_LOG           the log's file
 * FAKE_ARCHITECTURE  what the devices are
 * FAKE_DEVICES       how many there are
 * FAKE_FAIL          a call that fails, or a call and the one function that it fails for: `launch narrowcast_setup`
 * FAKE_FREE          the free memory, in bytes
 * FAKE_STRAY         if set, a launch changes the byte before its input
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REQUIRE(holds) ((holds) ? (void)0 : (fprintf(stderr, "misuse in %s: %s\n", __func__, #holds), abort()))
/* How many parameters a kernel may have, and which is the address of its input. */
#define MOST_WORDS 128
#define INPUT_WORD 21

enum kind { MEMORY, MODULE, FUNCTION, STREAM, GRAPH, INSTANCE };

struct object {
    struct object *next;
    enum kind kind;
    int device;
    /* The memory, a module's image or a function's name. */
    char *data;
    /* Their length, a function's parameters, or the pieces of work in a stream or graph. */
    size_t size;
};

static struct object *objects;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int initialized;
/* -1 where a thread has no context. */
static __thread int bound = FIRST_BOUND;
static __thread struct object *capturing;
static __thread char *thread_log;

static const char *setting(const char *name, const char *otherwise) {
    return getenv(name) ? getenv(name) : otherwise;
}

static int fails(const char *call) { return !strcmp(call, setting("FAKE_FAIL", "")); }

static int fails_for(const char *call, const char *function) {
    char both[100];
    snprintf(both, sizeof both, "%s %s", call, function);
    return fails(call) || fails(both);
}

/* For tests that load the driver themselves: this thread's log, and its context. */
void fake_log_to(const char *path) { thread_log = strdup(path); }
void fake_bind(int device) { bound = device; }
int fake_bound(void) { return bound; }

__attribute__((format(printf, 1, 2))) static void note(const char *format, ...) {
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    FILE *log = fopen(thread_log ? thread_log : setting("FAKE_LOG", "/dev/null"), "a");
    REQUIRE(log);
    fprintf(log, "%s\n", line);
    fclose(log);
}

__attribute__((destructor)) static void note_leaks(void) {
    for (struct object *object = objects; object; object = object->next)
        if (object->kind != FUNCTION) note("leak kind=%d", object->kind);
}

static void *create(enum kind kind, void *data, size_t size) {
    REQUIRE(initialized && bound >= 0);
    struct object *object = malloc(sizeof *object);
    pthread_mutex_lock(&lock);
    *object = (struct object){objects, kind, bound, data, size};
    objects = object;
    pthread_mutex_unlock(&lock);
    return object;
}

/* The bound device's live object with this handle, or its memory that holds these bytes. */
static struct object *find(enum kind kind, const void *handle, size_t bytes, int unlink) {
    const char *start = handle;
    pthread_mutex_lock(&lock);
    struct object **link = &objects, *found;
    for (; (found = *link); link = &found->next) {
        int holds = kind == MEMORY && start >= found->data && start + bytes <= found->data + found->size;
        if (found->kind == kind && (holds || found == handle)) break;
    }
    REQUIRE(found && found->device == bound);
    if (unlink) *link = found->next;
    pthread_mutex_unlock(&lock);
    return found;
}

/* A piece of work takes 50 microseconds, which only a wait spends. */
static void enqueue(void *stream, size_t pieces) {
    REQUIRE(!capturing || stream);
    if (stream) (capturing ? capturing : find(STREAM, stream, 0, 0))->size += pieces;
}

static size_t free_bytes(void) { return strtoull(setting("FAKE_FREE", "1000000000"), NULL, 10); }

static void *allocate(size_t bytes) {
    REQUIRE(!capturing && bytes > 0);
    void *memory = NULL;
    if (bytes > free_bytes() || posix_memalign(&memory, 256, bytes)) return NULL;
    create(MEMORY, memset(memory, 0xa5, bytes), bytes);
    note("allocate bytes=%zu", bytes);
    return memory;
}

static int release(void *address) {
    struct object *memory = find(MEMORY, address, 1, 1);
    REQUIRE(!capturing && memory->data == address);
    free(memory->data);
    free(memory);
    return note("free"), 0;
}

static int transfer(const char *direction, void *to, const void *from, const void *on_device, size_t bytes) {
    REQUIRE(!capturing);
    find(MEMORY, on_device, bytes, 0);
    memcpy(to, from, bytes);
    return note("%s bytes=%zu", direction, bytes), 0;
}

static int copy(void *to, const void *from, size_t bytes, void *stream) {
    REQUIRE(find(MEMORY, to, bytes, 0) != find(MEMORY, from, bytes, 0));
    enqueue(stream, 1);
    return note("copy bytes=%zu", bytes), 0;
}

static int fill(void *to, int byte, size_t bytes, void *stream) {
    /* Both vendors' number for an invalid value. */
    if (fails("fill")) return 1;
    enqueue(stream, 0);
    return note("fill to=%zu byte=%d bytes=%zu stream=%zu", (size_t)to, byte, bytes, (size_t)stream), 0;
}

static void *load(const void *image, size_t bytes) {
    REQUIRE(!capturing);
    note("load device=%d bytes=%zu", bound, bytes);
    return create(MODULE, memcpy(calloc(bytes + 1, 1), image, bytes), bytes);
}

static int unload(void *handle) {
    struct object *module = find(MODULE, handle, 0, 1);
    free(module->data);
    return note("unload device=%d", bound), 0;
}

const char *fake_image(void *handle, size_t *bytes) {
    struct object *module = find(MODULE, handle, 0, 0);
    return *bytes = module->size, module->data;
}

/* Where the module's image has this text, or NULL. */
static const char *search(void *handle, const char *text) {
    struct object *module = find(MODULE, handle, 0, 0);
    REQUIRE(!capturing);
    return memmem(module->data, module->size, text, strlen(text));
}

static int launch(void *handle, const unsigned grid[3], const unsigned block[3], unsigned shared, void *stream,
                  const uint64_t *words, size_t count) {
    struct object *function = find(FUNCTION, handle, 0, 0);
    REQUIRE(grid[0] && grid[1] && grid[2] && grid[1] <= 65535 && grid[2] <= 65535);
    REQUIRE(block[0] && block[0] <= 1024 && block[1] == 1 && block[2] == 1 && !shared);
    char text[21 * MOST_WORDS + 1] = "";
    for (size_t word = 0; word < count; word++) sprintf(strchr(text, 0), ",%zu", (size_t)words[word]);
    char *input = (char *)words[INPUT_WORD];
    if (getenv("FAKE_STRAY") && stream && input) input[-1] += 1;
    enqueue(stream, 1);
    note("launch entry=%s device=%d stream=%zu grid=%u,%u,%u threads=%u words=%s", function->data, bound,
         (size_t)stream, grid[0], grid[1], grid[2], block[0], text + 1);
    return 0;
}

static void *create_stream(void) { return note("create_stream"), create(STREAM, NULL, 0); }
void *fake_stream(void) { return create(STREAM, NULL, 0); }

static int destroy(enum kind kind, void *handle) {
    free(find(kind, handle, 0, 1));
    if (kind == STREAM) note("destroy_stream");
    return 0;
}

static int synchronize(void *handle) {
    REQUIRE(!capturing && bound >= 0);
    if (handle) {
        struct object *stream = find(STREAM, handle, 0, 0);
        usleep(50 * stream->size);
        stream->size = 0;
    }
    return note("synchronize"), 0;
}

static int begin_capture(void *stream) {
    REQUIRE(!capturing && find(STREAM, stream, 0, 0));
    capturing = create(GRAPH, NULL, 0);
    return note("begin_capture"), 0;
}

static void *end_capture(void) {
    struct object *graph = capturing;
    REQUIRE(graph);
    capturing = NULL;
    return note("end_capture"), graph;
}

static void *instantiate(void *graph) { return create(INSTANCE, NULL, find(GRAPH, graph, 0, 0)->size); }

static int replay(void *instance, void *stream) {
    enqueue(stream, find(INSTANCE, instance, 0, 0)->size);
    return note("replay"), 0;
}
