/* The gate before CPython's raw allocator, which serves all large objects, and its arenas. */
#include "core.h"

#define PYMALLOC_MOST_BYTES 512
#define ARENA_FROM_BYTES (256 * KIB) /* smaller ones hold frames, and a call must not fail */
#define EXACT_REALLOC_FROM_BYTES (16 * KIB)

size_t python_header_bytes; /* what the debug allocator puts before each block */

static PyMemAllocatorEx raw;
static PyObjectArenaAllocator arenas;
static atomic_bool is_on, was_probed;

static inline bool admits(size_t size_bytes) {
    if (!atomic_load_explicit(&is_on, memory_order_relaxed)) return true;
    if (size_bytes <= PYMALLOC_MOST_BYTES) return !gate_refuses_small_object((int64_t)size_bytes);
    return gate_admits(size_bytes, REQUEST_BLOCK);
}

static void *gated_malloc(void *context, size_t size_bytes) {
    if (!size_bytes) was_probed = true;
    return admits(size_bytes) ? raw.malloc(context, size_bytes) : NULL;
}

static void *gated_calloc(void *context, size_t count, size_t item_bytes) {
    return admits(count * item_bytes) ? raw.calloc(context, count, item_bytes) : NULL;
}

/* A block that shrinks or is small is never refused: callers count on that. */
static void *gated_realloc(void *context, void *block, size_t size_bytes) {
    if (is_on && size_bytes < (size_t)EXACT_REALLOC_FROM_BYTES) {
        gate_admits(size_bytes, REQUEST_UNREFUSABLE);
    } else if (is_on) {
        char *start = block ? (char *)block - python_header_bytes : NULL;
        int64_t cost_bytes = gate_realloc_cost(start, size_bytes);
        if (cost_bytes && !gate_admits((size_t)cost_bytes, REQUEST_BLOCK)) return NULL;
    }
    return raw.realloc(context, block, size_bytes);
}

static void *gated_arena(void *context, size_t size_bytes) {
    RequestKind kind = size_bytes < (size_t)ARENA_FROM_BYTES ? REQUEST_UNREFUSABLE : REQUEST_ARENA;
    return !is_on || gate_admits(size_bytes, kind) ? arenas.alloc(context, size_bytes) : NULL;
}

/* tracemalloc and memray wrap our hook when they start, and may drop it when they stop. */
static bool is_raw_hook_reached(void) {
    was_probed = false;
    PyMem_RawFree(PyMem_RawMalloc(0));
    return was_probed;
}

/* The context and `free` stay as they are, so threads that run without the GIL see no half-made
   allocator. A hook that another has wrapped cannot be taken out; it then only passes calls on. */
bool hook_python(bool on) {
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
    if (raw_now.malloc != gated_malloc && !is_raw_hook_reached()) {
        raw = raw_now;
        PyMemAllocatorEx gated = {raw.ctx, gated_malloc, gated_calloc, gated_realloc, raw.free};
        PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &gated);
    }
    if (!arenas.alloc) arenas = arenas_now;
    if (arenas_now.alloc == arenas.alloc)
        PyObject_SetArenaAllocator(&(PyObjectArenaAllocator){arenas.ctx, gated_arena, arenas.free});
    return true;
}
