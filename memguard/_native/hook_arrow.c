/* The gate before Arrow's default memory pool, through the pool's table of virtual functions.
 *
 * That covers mimalloc, jemalloc and the system's malloc alike. Until Python has checked that the
 * table is laid out as expected, the floor is out of reach and every call is only passed on.
 */
#include "core.h"

#include <dlfcn.h>
#include <signal.h>
#include <unwind.h>

#define LIBRARY "libarrow.so"
#define IMPOSSIBLE_BYTES ((int64_t)1 << 60) /* has Arrow make its own out-of-memory status */

enum { ALLOCATE = 2, REALLOCATE, FREE, RELEASE_UNUSED };

static void *pool;
static Site sites[3];
static _Atomic int64_t floor_bytes = NO_LINE, last_request_bytes;

/* On x86-64 the first argument is where the returned Status goes. */
static void *(*allocate)(void *, void *, int64_t, int64_t, void **);
static void *(*reallocate)(void *, void *, int64_t, int64_t, int64_t, void **);
static void *(*release)(void *, void *, int64_t, int64_t, void *, void *);

static _Unwind_Reason_Code look_for_engine(struct _Unwind_Context *frame, void *is_found) {
    Dl_info owner;
    if (!dladdr((void *)_Unwind_GetIP(frame), &owner)) return _URC_NO_REASON;
    *(bool *)is_found = strstr(owner.dli_fname, "/libarrow_acero") != NULL;
    return *(bool *)is_found ? _URC_END_OF_STACK : _URC_NO_REASON;
}

/* Joins and group-bys go on with a hash table that failed to grow, and then loop forever. */
static bool is_in_query_engine(void) {
    bool is_found = false;
    _Unwind_Backtrace(look_for_engine, &is_found);
    return is_found;
}

static bool admits(int64_t cost_bytes) {
    if (cost_bytes <= 0 || floor_bytes == NO_LINE) return true;
    if (PyGILState_GetThisThreadState()) gate_pool_client = pthread_self();
    bool is_refusable = cost_bytes >= floor_bytes && !is_in_query_engine();
    return gate_admits((size_t)cost_bytes, is_refusable ? REQUEST_FOR_POOL : REQUEST_UNREFUSABLE);
}

static void *gated_allocate(void *status, void *self, int64_t size_bytes, int64_t alignment,
                            void **block) {
    atomic_store_explicit(&last_request_bytes, size_bytes, memory_order_relaxed);
    if (!admits(size_bytes)) return allocate(status, self, IMPOSSIBLE_BYTES, alignment, block);
    void *result = allocate(status, self, size_bytes, alignment, block);
    if (floor_bytes != NO_LINE && !*(void **)status) untouched_add(*block, (size_t)size_bytes);
    return result;
}

/* The pools copy, so the old part is needed twice for a moment. */
static void *gated_reallocate(void *status, void *self, int64_t old_bytes, int64_t new_bytes,
                              int64_t alignment, void **block) {
    if (floor_bytes != NO_LINE && new_bytes > old_bytes) {
        void *none;
        if (!admits(MAX(new_bytes - old_bytes, old_bytes)))
            return allocate(status, self, IMPOSSIBLE_BYTES, alignment, &none);
    }
    if (floor_bytes != NO_LINE) untouched_remove(*block);
    return reallocate(status, self, old_bytes, new_bytes, alignment, block);
}

/* It passes on every argument register, whatever function this turns out to be. */
static void *counted_free(void *self, void *block, int64_t size_bytes, int64_t alignment,
                          void *fifth, void *sixth) {
    if (size_bytes >= MIB) untouched_remove(block);
    return release(self, block, size_bytes, alignment, fifth, sixth);
}

static void release_unused(void) { (*(void (***)(void *))pool)[RELEASE_UNUSED](pool); }

bool hook_arrow(bool on) {
#ifdef __x86_64__
    if (on && !pool) {
        void *(*default_pool)(void) = library_symbol(LIBRARY, "_ZN5arrow19default_memory_poolEv");
        if (!default_pool) return false;
        pool = default_pool();
        for (int index = 0; index < 3; index++)
            sites[index] = site_at(*(void ***)pool + ALLOCATE + index);
    }
#endif
    void *hooks[] = {gated_allocate, gated_reallocate, counted_free};
    void **originals[] = {(void **)&allocate, (void **)&reallocate, (void **)&release};
    bool is_hooked = on;
    for (int index = 0; index < 3; index++) {
        if (on) is_hooked &= site_hook(sites[index], hooks[index], originals[index]);
        else site_unhook(sites[index], hooks[index], *originals[index]);
    }
    if (!on) gate_trim_pool = NULL;
    return is_hooked;
}

int64_t arrow_last_request(void) { return last_request_bytes; }

void arrow_set_floor(int64_t bytes) {
    floor_bytes = bytes;
    gate_trim_pool = release_unused;
    gate_pool_client = pthread_self();
}

/* Arrow takes over SIGINT during the calls that it can cancel. */
bool arrow_handles_sigint(void) {
    struct sigaction action;
    Dl_info owner;
    return !sigaction(SIGINT, NULL, &action) && dladdr((void *)action.sa_handler, &owner) &&
           strstr(owner.dli_fname, "/" LIBRARY);
}
