/* The gate before Arrow's default memory pool, through the pool's table of virtual functions.
 *
 * That covers mimalloc, jemalloc and the system's malloc alike. Until Python has checked that the
 * table is laid out as expected, the floor is out of reach and every call is only passed on.
 */
#include "core.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <signal.h>

#define LIBRARY "*/libarrow.so*"
#define IMPOSSIBLE_BYTES ((int64_t)1 << 60) /* has Arrow make its own out-of-memory status */

enum { ALLOCATE = 2, REALLOCATE, FREE, RELEASE_UNUSED };

static void *pool;
static Site sites[3];
static bool is_in_place[3]; /* also behind another's hook, where hooking again would make a loop */
static _Atomic int64_t floor_bytes = UNLIMITED, last_request_bytes;

/* On x86-64 the first argument is where the returned Status goes. */
static void *(*allocate)(void *, void *, int64_t, int64_t, void **);
static void *(*reallocate)(void *, void *, int64_t, int64_t, int64_t, void **);
static void *(*release)(void *, void *, int64_t, int64_t, void *, void *);

static bool admits(int64_t cost_bytes) {
    if (cost_bytes <= 0 || floor_bytes == UNLIMITED) return true;
    if (PyGILState_GetThisThreadState()) gate_note_pool_client();
    return gate_admits((size_t)cost_bytes, cost_bytes >= floor_bytes ? KIND_POOL : KIND_COUNTED);
}

static void *gated_allocate(void *status, void *self, int64_t size_bytes, int64_t alignment,
                            void **block) {
    atomic_store_explicit(&last_request_bytes, size_bytes, memory_order_relaxed);
    if (!admits(size_bytes)) return allocate(status, self, IMPOSSIBLE_BYTES, alignment, block);
    void *result = allocate(status, self, size_bytes, alignment, block);
    if (floor_bytes != UNLIMITED && !*(void **)status) untouched_add(*block, (size_t)size_bytes);
    return result;
}

/* The pools copy, so the old part is needed twice for a moment. */
static void *gated_reallocate(void *status, void *self, int64_t old_bytes, int64_t new_bytes,
                              int64_t alignment, void **block) {
    if (floor_bytes != UNLIMITED && new_bytes > old_bytes) {
        void *none;
        if (!admits(MAX(new_bytes - old_bytes, old_bytes)))
            return allocate(status, self, IMPOSSIBLE_BYTES, alignment, &none);
    }
    if (floor_bytes != UNLIMITED) untouched_remove(*block);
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
    void **nexts[] = {(void **)&allocate, (void **)&reallocate, (void **)&release};
    for (int index = 0; index < 3; index++) {
        if (on == is_in_place[index]) continue;
        is_in_place[index] = on ? site_hook(sites[index], hooks[index], nexts[index])
                                : !site_unhook(sites[index], hooks[index], *nexts[index]);
    }
    if (!on) {
        floor_bytes = UNLIMITED;
        gate_trim_pool = NULL;
    }
    return on && is_in_place[0] && is_in_place[1] && is_in_place[2];
}

int64_t arrow_last_allocation(void) { return last_request_bytes; }

void arrow_set_floor(int64_t bytes) {
    floor_bytes = bytes;
    gate_trim_pool = release_unused;
    gate_forget_pool_client();
}

static void hand_to_python(int signal_number) { PyErr_SetInterruptEx(signal_number); }

/* Arrow takes over SIGINT during the calls that it can cancel, and afterwards raises the signal
   that its handler was given. Giving it another leaves SIGINT to mean Ctrl-C. Arrow heeds only the
   first signal, so a later Ctrl-C goes to Python, until Arrow puts Python's own handler back. That
   needs the GIL, which the caller holds. */
bool arrow_cancel(int signal_number) {
    struct sigaction action;
    Dl_info owner;
    if (sigaction(SIGINT, NULL, &action) || !dladdr((void *)action.sa_handler, &owner) ||
        fnmatch(LIBRARY, owner.dli_fname, 0))
        return false;
    void (*cancel)(int) = action.sa_handler;
    action.sa_handler = hand_to_python;
    sigaction(SIGINT, &action, NULL);
    cancel(signal_number);
    return true;
}
