/* The gate before NumPy's default data handler (NEP 49, NumPy 1.22 and later).
 *
 * The handler is changed in place. A handler of our own would hold for one context only, and each
 * array would keep it, and so a hook of ours, for as long as it lives.
 */
#include "core.h"

#define REFUSED_FROM_BYTES (4 * KIB)

typedef struct {
    void *context;
    void *(*malloc)(void *, size_t);
    void *(*calloc)(void *, size_t, size_t);
    void *(*realloc)(void *, void *, size_t);
    void (*free)(void *, void *, size_t);
} Allocator;

typedef struct {
    char name[127];
    uint8_t version;
    Allocator allocator;
} Handler;

static Allocator *hooked, original;

static bool admits(size_t size_bytes) {
    bool is_tiny = size_bytes < (size_t)REFUSED_FROM_BYTES;
    return gate_admits(size_bytes, is_tiny ? KIND_COUNTED : KIND_ARRAY);
}

/* From NumPy 2.5 the handler calls CPython's raw allocator, which must not ask the gate again. */
#define PASSED_ON(block, call)                                                                    \
    gate_hook_depth++;                                                                            \
    void *block = call;                                                                           \
    gate_hook_depth--

static void *gated_malloc(void *context, size_t size_bytes) {
    if (!admits(size_bytes)) return NULL;
    PASSED_ON(block, original.malloc(context, size_bytes));
    untouched_add(block, size_bytes);
    return block;
}

static void *gated_calloc(void *context, size_t count, size_t item_bytes) {
    if (!admits(count * item_bytes)) return NULL;
    PASSED_ON(block, original.calloc(context, count, item_bytes));
    untouched_add(block, count * item_bytes);
    return block;
}

/* Never refused: pandas' hash tables ignore a failed resize, and write past the end. */
static void *counted_realloc(void *context, void *block, size_t size_bytes) {
    untouched_remove(block);
    PASSED_ON(moved, original.realloc(context, block, size_bytes));
    return moved;
}

static void counted_free(void *context, void *block, size_t size_bytes) {
    if (size_bytes >= (size_t)MIB) untouched_remove(block);
    original.free(context, block, size_bytes);
}

bool hook_numpy(bool on, void *handler) {
    if (on && !hooked && handler && ((Handler *)handler)->version == 1) {
        hooked = &((Handler *)handler)->allocator;
        original = *hooked;
        *hooked = (Allocator){original.context, gated_malloc, gated_calloc, counted_realloc,
                              counted_free};
    } else if (!on && hooked && hooked->malloc == gated_malloc) { /* else it is behind another's */
        *hooked = original;
        hooked = NULL;
    }
    return on && hooked;
}
