/* The gate before CPython's raw allocator, which serves all large objects, and its arenas. */
#include "core.h"

#include <dlfcn.h>

#define PYMALLOC_MOST_BYTES 512
#define ARENA_FROM_BYTES (256 * KIB) /* smaller ones hold frames, and a call must not fail */
#define EXACT_REALLOC_FROM_BYTES (16 * KIB)
#define UNKNOWN_HEADER (-1)

static PyMemAllocatorEx raw;
static PyObjectArenaAllocator arenas;
static atomic_bool is_on;
static _Thread_local bool is_arena_refused;
static _Thread_local size_t last_request_bytes;
static int header_bytes = UNKNOWN_HEADER; /* what the raw allocator puts before malloc's block */

static inline bool admits(size_t size_bytes) {
    last_request_bytes = size_bytes;
    if (!atomic_load_explicit(&is_on, memory_order_relaxed)) return true;
    if (size_bytes >= (size_t)LARGE_FROM_BYTES) return gate_admits(size_bytes, KIND_OBJECT);
    if (size_bytes > PYMALLOC_MOST_BYTES) return gate_admits(size_bytes, KIND_SMALL_OBJECT);
    /* pymalloc follows a refused arena with a raw allocation for the object, which must fail
       too. */
    if (is_arena_refused) return is_arena_refused = false;
    return gate_admits(size_bytes, KIND_COUNTED);
}

static void *gated_malloc(void *context, size_t size_bytes) {
    return admits(size_bytes) ? raw.malloc(context, size_bytes) : NULL;
}

static void *gated_calloc(void *context, size_t count, size_t item_bytes) {
    return admits(count * item_bytes) ? raw.calloc(context, count, item_bytes) : NULL;
}

/* Callers count on shrinking to succeed, so a block is refused only if it is known to grow. */
static void *gated_realloc(void *context, void *block, size_t size_bytes) {
    bool is_small = size_bytes < (size_t)EXACT_REALLOC_FROM_BYTES;
    if (is_on && (is_small || header_bytes == UNKNOWN_HEADER)) {
        gate_admits(MIN(size_bytes, (size_t)EXACT_REALLOC_FROM_BYTES), KIND_COUNTED);
    } else if (is_on) {
        int64_t cost_bytes = gate_realloc_cost(block ? (char *)block - header_bytes : NULL,
                                               size_bytes);
        if (cost_bytes && !gate_admits((size_t)cost_bytes, KIND_RESIZE)) return NULL;
    }
    return raw.realloc(context, block, size_bytes);
}

static void *gated_arena(void *context, size_t size_bytes) {
    Kind kind = size_bytes < (size_t)ARENA_FROM_BYTES ? KIND_COUNTED : KIND_ARENA;
    is_arena_refused = is_on && !gate_admits(size_bytes, kind);
    return is_arena_refused ? NULL : arenas.alloc(context, size_bytes);
}

static bool reaches_hook(void *(*allocate)(size_t), void (*release)(void *), size_t size_bytes) {
    last_request_bytes = 0;
    gate_hook_depth++;
    release(allocate(size_bytes));
    gate_hook_depth--;
    return last_request_bytes >= size_bytes;
}

/* Only a block that is known to be malloc's may be asked for its size. The runtime has no name for
   its allocator under another's hook, and from 3.15 mimalloc may serve raw allocations too. */
static int find_header_bytes(void) {
    const char *(*current_name)(void) = dlsym(RTLD_DEFAULT, "_PyMem_GetCurrentAllocatorName");
    const char *name = current_name ? current_name() : NULL;
    if (name && !strcmp(name, "pymalloc")) return 0;
    return name && !strcmp(name, "pymalloc_debug") ? 2 * (int)sizeof(size_t) : UNKNOWN_HEADER;
}

/* The context and `free` stay as they are, so threads that run without the GIL see no half-made
   allocator. A hook that another has wrapped cannot be taken out; it then only passes calls on. */
bool hook_python(bool on) {
#ifdef Py_GIL_DISABLED
    /* Objects come from mimalloc, and no allocator can be changed under other threads. */
    return false;
#endif
    PyMemAllocatorEx raw_now;
    PyObjectArenaAllocator arenas_now;
    PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &raw_now);
    PyObject_GetArenaAllocator(&arenas_now);
    is_on = on;
    if (!on) {
        if (raw_now.malloc == gated_malloc) PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &raw);
        if (arenas_now.alloc == gated_arena) PyObject_SetArenaAllocator(&arenas);
        return false;
    }
    /* tracemalloc and memray wrap our hook when they start, and may drop it when they stop. */
    if (raw_now.malloc != gated_malloc && !reaches_hook(PyMem_RawMalloc, PyMem_RawFree, 1)) {
        header_bytes = find_header_bytes();
        raw = raw_now;
        PyMemAllocatorEx gated = {raw.ctx, gated_malloc, gated_calloc, gated_realloc, raw.free};
        PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &gated);
    }
    if (!arenas.alloc) arenas = arenas_now;
    if (arenas_now.alloc == arenas.alloc)
        PyObject_SetArenaAllocator(&(PyObjectArenaAllocator){arenas.ctx, gated_arena, arenas.free});
    return true;
}

/* With the hook in. Under PYTHONMALLOC=malloc or mimalloc, objects bypass the raw allocator. */
bool python_objects_are_gated(void) {
    return reaches_hook(PyObject_Malloc, PyObject_Free, 8 * PYMALLOC_MOST_BYTES);
}
