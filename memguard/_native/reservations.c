/* Allocations whose callers only reserve the memory, such as np.zeros and f.read(n).
 *
 * Most large allocations are filled at once, and those are best refused. These may never be
 * touched, so they are granted, and the process spills if they are (spilling.c). One is
 * known by the native calls that lead to it, which are learned by making a small one: see
 * _guard/callers.py.
 */
#include "core.h"

#include <fnmatch.h>

#define CAPACITY 48
#define NEAREST_CALLS 0xf /* compiled code that calls a Python function shows within four */

static struct {
    int depth;
    uintptr_t hash;
    bool is_users_only; /* a library fills it in the next line, as np.ones does with np.empty */
} known[CAPACITY];
static atomic_int known_count;

bool reservations_add(const CallPath *path, bool is_users_only) {
    if (!path->depth || known_count == CAPACITY) return false;
    /* Beyond a library's outermost call, the interpreter may take any way. */
    int depth = path->outside_python ? 64 - __builtin_clzll(path->outside_python) : path->depth;
    known[known_count].depth = depth;
    known[known_count].hash = path->hashes[depth - 1];
    known[known_count].is_users_only = is_users_only;
    known_count++;
    return true;
}

/* These make NumPy's other kinds of array, such as np.ma.empty's, and pass them on untouched. */
static const char *const WRAPPER_FILES[] = {
    "*/numpy/ma/core.py",
    "*/numpy/*core/records.py",
    "*/numpy/*core/defchararray.py",
    "*/numpy/matlib.py",
};

static bool is_wrapper(const char *file) {
    for (size_t index = 0; index < Py_ARRAY_LENGTH(WRAPPER_FILES); index++)
        if (!fnmatch(WRAPPER_FILES[index], file, 0)) return true;
    return false;
}

static bool is_called_by_user(void) {
    static Location location;
    ledger_lock();
    stack_find(PyGILState_GetThisThreadState(), &location);
    int count = location.library_file_count;
    bool is_wrapped = count == 1 && is_wrapper(location.library_file);
    bool is_direct = location.number && (!count || is_wrapped);
    ledger_unlock();
    return is_direct;
}

/* Of the allocation that this thread is making. Call it unlocked. */
bool is_reservation(void) {
    CallPath path = callers_path(0);
    for (int index = 0; index < known_count; index++) {
        int depth = known[index].depth;
        if (depth <= path.depth && path.hashes[depth - 1] == known[index].hash)
            return !known[index].is_users_only ||
                   (!(path.outside_python >> depth & NEAREST_CALLS) && is_called_by_user());
    }
    return false;
}
