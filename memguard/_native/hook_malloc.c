/* The gate before the calls to malloc's family that torch's allocator and pandas' parser make.
 *
 * Profilers hook the same calls. Ours goes in front of theirs, and theirs may call ours in turn, so
 * a hook that finds itself inside a hook goes straight to libc.
 */
#include "core.h"

#include <dlfcn.h>
#include <errno.h>

#define TORCH_REFUSED_FROM_BYTES (4 * KIB)
#define PARSER_REFUSED_FROM_BYTES MIB /* its small allocations are not all checked */

typedef struct {
    const char *symbol;
    void *hook;
    void **next;
    Site site;
} Call;

static bool is_same_object(void *first, void *second) {
    Dl_info one, other;
    return dladdr(first, &one) && dladdr(second, &other) && one.dli_fbase == other.dli_fbase;
}

static bool hook_calls(bool on, const char *library, Call *calls, int count) {
    for (Call *call = calls; on && call < calls + count; call++) {
        if (call->site.address) continue;
        if (!find_sites(library, call->symbol, &call->site, 1)) return false;
        /* A call that is not bound yet leads to the loader, which would write over the hook. */
        if (is_same_object(*call->site.address, call->site.address))
            write_sites(&call->site, 1, *call->site.address, dlsym(RTLD_DEFAULT, call->symbol));
    }
    bool is_hooked = on;
    for (Call *call = calls; call < calls + count; call++) {
        if (on) is_hooked &= site_hook(call->site, call->hook, call->next);
        else site_unhook(call->site, call->hook, *call->next);
    }
    return is_hooked;
}

static int (*next_memalign)(void **, size_t, size_t);
static void (*next_free)(void *);
static void *(*next_realloc)(void *, size_t);

static int gated_memalign(void **block, size_t alignment, size_t size_bytes) {
    if (gate_hook_depth) return posix_memalign(block, alignment, size_bytes);
    bool is_tiny = size_bytes < (size_t)TORCH_REFUSED_FROM_BYTES;
    if (!gate_admits(size_bytes, is_tiny ? KIND_COUNTED : KIND_TENSOR)) return ENOMEM;
    gate_hook_depth++;
    int error = next_memalign(block, alignment, size_bytes);
    gate_hook_depth--;
    if (!error) untouched_add(*block, size_bytes);
    return error;
}

static void counted_free(void *block) {
    untouched_remove(block);
    (gate_hook_depth++ ? free : next_free)(block);
    gate_hook_depth--;
}

bool hook_torch(bool on) {
    static Call calls[] = {
        {"free", counted_free, (void **)&next_free, {0}},
        {"posix_memalign", gated_memalign, (void **)&next_memalign, {0}},
    };
    return hook_calls(on, "*/libc10.so", calls, 2);
}

static void *gated_realloc(void *block, size_t size_bytes) {
    if (gate_hook_depth) return realloc(block, size_bytes);
    if (size_bytes >= (size_t)PARSER_REFUSED_FROM_BYTES) {
        int64_t cost_bytes = gate_realloc_cost(block, size_bytes);
        if (cost_bytes && !gate_admits((size_t)cost_bytes, KIND_PARSER)) return NULL;
    }
    gate_hook_depth++;
    void *moved = next_realloc(block, size_bytes);
    gate_hook_depth--;
    return moved;
}

/* The tokenizer has had a library of its own since pandas 2.1. */
bool hook_pandas_parser(bool on) {
    static Call calls[] = {{"realloc", gated_realloc, (void **)&next_realloc, {0}}};
    return hook_calls(on, "*/pandas/_libs/pandas_parser.*", calls, 1) ||
           hook_calls(on, "*/pandas/_libs/parsers.*", calls, 1);
}
