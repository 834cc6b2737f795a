/* The core's use of the spill library (spill/spill.h), which is loaded only when it is needed.
 *
 * A guard that asks to spill is run by _guard/spilling.py. Here its threshold only gains the free
 * space on the disk. Any other guard spills in two emergencies, which Python cannot handle since
 * the block may hold the GIL: a native call runs on past the threshold, or a reservation
 * (reservations.c) was granted that does not fit. What then passes the limit, or the budget, is
 * spilled, and the guard trips because it counts that as used.
 */
#include "core.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include "spill/interface.h"

#define DISK_READING_KEPT_NS 250000000
#define LEAST_CAP_GAP_BYTES (4 * MIB) /* above the threshold, so that the gate acts first */
#define EMERGENCY_GAP_BYTES (16 * MIB) /* what a native call takes before it is paused */
#define MAPPING_SITE_COUNT 8

static char library_path[4096], usual_folders[4096];
static atomic_bool is_loaded;
static struct {
    typeof(memguard_spill_own) *own;
    typeof(memguard_spill_join) *join;
    typeof(memguard_spill_set_cap) *set_cap;
    typeof(memguard_spill_read) *read;
    typeof(memguard_spill_free_disk_bytes) *free_disk_bytes;
    typeof(memguard_spill_disk_only_bytes) *disk_only_bytes;
    typeof(memguard_spill_vouch_for) *vouch_for;
} library;

/* These are used with the ledger locked. */
static SpillBudget *budget;
static int64_t free_disk_bytes, disk_read_at_ns;

#define FIND(name) (library.name = dlsym(handle, "memguard_spill_" #name))

static bool find_in(void *handle) {
    bool is_found = FIND(own) && FIND(join) && FIND(set_cap) && FIND(read) &&
                    FIND(free_disk_bytes) && FIND(disk_only_bytes) && FIND(vouch_for);
    dlerror();
    return is_found && (is_loaded = true);
}

/* `memguard run --spill` has preloaded it. */
void spilling_init(void) { find_in(RTLD_DEFAULT); }

void spilling_forget(void) { budget = NULL; }

/* Call it unlocked, since it takes the loader's lock. */
static bool load(void) {
    void *handle = !is_loaded && library_path[0] ? dlopen(library_path, RTLD_NOW) : NULL;
    return handle ? find_in(handle) : is_loaded;
}

int64_t spilling_disk_only_bytes(void) { return is_loaded ? library.disk_only_bytes() : 0; }

/* After a scope has changed or closed, and at each of the watchdog's readings. Call it locked. */
void spilling_update(void) {
    if (!budget) return;
    int64_t cap_bytes = SPILL_UNLIMITED;
    bool is_asked_for = false;
    for EACH_SCOPE(scope) {
        int64_t gap_bytes = MAX(scope->margin_bytes, LEAST_CAP_GAP_BYTES);
        if (scope->spills_in_emergency)
            cap_bytes = MIN(cap_bytes, ledger.system_threshold_bytes - EMERGENCY_GAP_BYTES);
        if (scope->has_reserved) cap_bytes = MIN(cap_bytes, scope_threshold(scope) + gap_bytes);
        is_asked_for |= scope->is_spilling;
    }
    library.set_cap(budget, cap_bytes, ledger.system_threshold_bytes, ledger.others_bytes);
    SpillTotals totals;
    library.read(budget, &totals, false);
    if (is_asked_for && clock_ns(CLOCK_MONOTONIC) - disk_read_at_ns > DISK_READING_KEPT_NS) {
        free_disk_bytes = library.free_disk_bytes(budget);
        disk_read_at_ns = clock_ns(CLOCK_MONOTONIC);
    }
    ledger.free_disk_bytes = is_asked_for && !totals.failure ? free_disk_bytes : 0;
}

/* Call it unlocked. A folder that a guard has chosen stays. */
static SpillBudget *own_budget(void) {
    SpillBudget *own = load() ? library.own(budget ? NULL : usual_folders) : NULL;
    ledger_lock();
    budget = own;
    ledger_unlock();
    return own;
}

/* Call it unlocked, after marking a scope. The library's thread ends while there is no cap. */
bool spilling_start(void) {
    SpillBudget *own = own_budget();
    ledger_lock();
    disk_read_at_ns = 0;
    spilling_update();
    ledger_unlock();
    return own && !library.join(own);
}

/* Whether this much may now be touched beyond the budgets. Call it unlocked. */
bool spilling_cover(int64_t size_bytes) {
    SpillBudget *own = own_budget();
    if (!own || library.free_disk_bytes(own) < size_bytes || library.join(own)) return false;
    ledger_lock();
    for EACH_SCOPE(scope) scope->has_reserved = scope->is_stopping;
    ledger_unlock();
    return spilling_start();
}

PyObject *spilling_allow(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path, *folders;
    if (!PyArg_ParseTuple(arguments, "yy", &path, &folders)) return NULL;
    snprintf(library_path, sizeof library_path, "%s", path);
    if (strlen(folders) < sizeof usual_folders) strcpy(usual_folders, folders);
    Py_RETURN_NONE;
}

PyObject *spilling_use(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyBool_FromLong(own_budget() != NULL);
}

PyObject *spilling_is_in_use(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyBool_FromLong(budget != NULL);
}

PyObject *spilling_own_disk_bytes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyLong_FromLongLong(spilling_disk_only_bytes());
}

/* jemalloc and mimalloc put no header on their memory. What they map before the library has
   replaced libc's calls is known to be theirs only because this hook has seen it. It stays in. */
static void *(*next_mmap)(void *, size_t, int, int, int, off_t);

static void *watched_mmap(void *wanted, size_t size_bytes, int protection, int flags,
                          int descriptor, off_t offset) {
    char *start = next_mmap(wanted, size_bytes, protection, flags, descriptor, offset);
    /* The middle, since both ends may be cut off to align it. */
    if (start != MAP_FAILED && flags & MAP_NORESERVE) library.vouch_for(start + size_bytes / 2);
    return start;
}

PyObject *spilling_know_allocator(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *files;
    unsigned long long block;
    if (!PyArg_ParseTuple(arguments, "sK", &files, &block)) return NULL;
    if (!load()) Py_RETURN_NONE;
    if (block) library.vouch_for((void *)(uintptr_t)block);
    Site sites[2 * MAPPING_SITE_COUNT];
    int count = find_sites(files, "mmap", sites, MAPPING_SITE_COUNT);
    count += find_sites(files, "mmap64", sites + count, MAPPING_SITE_COUNT);
    write_sites(sites, count, next_mmap = mmap, watched_mmap); /* a profiler's hook is left alone */
    Py_RETURN_NONE;
}
