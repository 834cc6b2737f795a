/* The gate before the calls to malloc's family in two libraries that check every result. */
#include "core.h"

#include <dlfcn.h>
#include <errno.h>

#define TORCH_REFUSED_FROM_BYTES (4 * KIB)
#define PARSER_REFUSED_FROM_BYTES MIB /* its small requests are not all checked */

typedef struct {
    const char *symbol;
    void *hook;
    void **original;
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
        if (on) is_hooked &= site_hook(call->site, call->hook, call->original);
        else site_unhook(call->site, call->hook, *call->original);
    }
    return is_hooked;
}

static int (*torch_memalign)(void **, size_t, size_t);
static void (*torch_free)(void *);

static int gated_memalign(void **block, size_t alignment, size_t size_bytes) {
    bool is_tiny = size_bytes < (size_t)TORCH_REFUSED_FROM_BYTES;
    if (!gate_admits(size_bytes, is_tiny ? REQUEST_UNREFUSABLE : REQUEST_BLOCK)) return ENOMEM;
    int error = torch_memalign(block, alignment, size_bytes);
    if (!error) untouched_add(*block, size_bytes);
    return error;
}

static void counted_free(void *block) {
    untouched_remove(block);
    torch_free(block);
}

bool hook_torch(bool on) {
    static Call calls[] = {
        {"free", counted_free, (void **)&torch_free, {0}},
        {"posix_memalign", gated_memalign, (void **)&torch_memalign, {0}},
    };
    return hook_calls(on, "libc10.so", calls, 2);
}

static void *(*parser_realloc)(void *, size_t);

static void *gated_realloc(void *block, size_t size_bytes) {
    if (size_bytes >= (size_t)PARSER_REFUSED_FROM_BYTES) {
        int64_t cost_bytes = gate_realloc_cost(block, size_bytes);
        if (cost_bytes && !gate_admits((size_t)cost_bytes, REQUEST_BLOCK)) return NULL;
    }
    return parser_realloc(block, size_bytes);
}

bool hook_pandas_parser(bool on) {
    static Call calls[] = {{"realloc", gated_realloc, (void **)&parser_realloc, {0}}};
    return hook_calls(on, "pandas_parser.", calls, 1);
}
