/* Has a Python that spills put off its full garbage collections.
 *
 * Each one writes to every container, so it reads all of them back and spills them again, and that
 * happens whenever their number has grown by a quarter. Younger objects are still collected, and
 * `gc.collect()` still collects all. It is done from here, and by name, to reach any Python that
 * the library is preloaded into. They are taken up again when spilling is over, and little is left
 * on disk.
 */
#include "spill.h"

#include <dlfcn.h>

#define NEVER (1 << 30)

static int (*is_initialized)(void), (*add_pending_call)(int (*)(void *), void *);
static void *(*import_module)(const char *, void *, void *, void *, int);
static void *(*call_method)(void *, const char *, const char *, ...);
static void *(*tuple_item)(void *, long);
static void (*release)(void *);
static long (*as_long)(void *);
static void *(*running_thread)(void), *(*this_thread)(void);
static int (*disable)(void), (*enable)(void);
static atomic_bool is_due;
static atomic_bool is_put_off;
static bool has_disabled; /* these two are used with the GIL */
static long usual_threshold;

void python_gc_init(void) {
    if (!(add_pending_call = dlsym(RTLD_DEFAULT, "Py_AddPendingCall"))) return (void)dlerror();
    import_module = dlsym(RTLD_DEFAULT, "PyImport_ImportModuleLevel");
    call_method = dlsym(RTLD_DEFAULT, "PyObject_CallMethod");
    tuple_item = dlsym(RTLD_DEFAULT, "PyTuple_GetItem");
    release = dlsym(RTLD_DEFAULT, "Py_DecRef");
    as_long = dlsym(RTLD_DEFAULT, "PyLong_AsLong");
    running_thread = dlsym(RTLD_DEFAULT, "_PyThreadState_UncheckedGet");
    if (!running_thread) running_thread = dlsym(RTLD_DEFAULT, "PyThreadState_GetUnchecked");
    this_thread = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    disable = dlsym(RTLD_DEFAULT, "PyGC_Disable");
    enable = dlsym(RTLD_DEFAULT, "PyGC_Enable");
    dlerror();
    if (import_module && call_method && tuple_item && release && as_long)
        is_initialized = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
}

/* A threshold that the program has set meanwhile stays. */
static int set_threshold(void *unused) {
    if (has_disabled) enable();
    has_disabled = false;
    void *gc = import_module("gc", NULL, NULL, NULL, 0); /* the frame may have no builtins */
    void *old = gc ? call_method(gc, "get_threshold", NULL) : NULL, *result = unused;
    if (old) {
        long present = as_long(tuple_item(old, 2));
        if (present != NEVER) usual_threshold = present;
        result = call_method(gc, "set_threshold", "OOl", tuple_item(old, 0), tuple_item(old, 1),
                             is_put_off ? NEVER : usual_threshold);
    }
    release(gc), release(old), release(result);
    return result ? 0 : -1;
}

void python_gc_note_spill(void) { is_due = is_initialized != NULL; }

static bool holds_the_gil(void) {
    return running_thread && this_thread && this_thread() && running_thread() == this_thread();
}

/* Also from each call that maps memory, unlocked. Only the main thread, and one that holds the GIL,
   can know that Python is not exiting. */
EXPORTED void memguard_spill_review_gc(void) {
    if (!(is_due || is_put_off) || !is_initialized()) return;
    if (SYS(gettid, 0) != own_pid && !holds_the_gil()) return;
    bool has_spilled = atomic_exchange(&is_due, false);
    bool is_wanted = monitor_has_cap() || monitor_has_much_on_disk();
    if (is_wanted ? !has_spilled : !is_put_off) return;
    is_put_off = is_wanted;
    if (add_pending_call(set_threshold, NULL) || !is_wanted) return;
    /* Before 3.12, Python collects inside one long call such as json.loads, where that must wait.
     */
    if (disable && holds_the_gil()) has_disabled |= disable();
}
