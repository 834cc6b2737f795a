/* Has a Python that spills put off its full garbage collections.
 *
 * Each one writes to every container, so it reads all of them back and spills them again, and that
 * happens whenever their number has grown by a quarter. Younger objects are still collected, and
 * `gc.collect()` still collects all. It is done from here, and by name, to reach any Python that the
 * library is preloaded into. A guard puts the threshold back: see _spill/own.py.
 */
#include "spill.h"

#include <dlfcn.h>

#define NEVER (1 << 30)

static int (*is_initialized)(void), (*add_pending_call)(int (*)(void *), void *);
static void *(*import_module)(const char *);
static void *(*call_method)(void *, const char *, const char *, ...);
static void *(*tuple_item)(void *, long);
static void (*release)(void *);
static atomic_bool is_due;

void python_gc_init(void) {
    if (!(add_pending_call = dlsym(RTLD_DEFAULT, "Py_AddPendingCall"))) return (void)dlerror();
    import_module = dlsym(RTLD_DEFAULT, "PyImport_ImportModule");
    call_method = dlsym(RTLD_DEFAULT, "PyObject_CallMethod");
    tuple_item = dlsym(RTLD_DEFAULT, "PyTuple_GetItem");
    release = dlsym(RTLD_DEFAULT, "Py_DecRef");
    if (import_module && call_method && tuple_item && release)
        is_initialized = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
}

static int raise_threshold(void *unused) {
    void *gc = import_module("gc");
    void *old = gc ? call_method(gc, "get_threshold", NULL) : NULL;
    void *result = old ? call_method(gc, "set_threshold", "OOi", tuple_item(old, 0), tuple_item(old, 1), NEVER) : unused;
    release(gc), release(old), release(result);
    return result ? 0 : -1;
}

void python_gc_note_spill(void) { is_due = is_initialized != NULL; }

/* From a call that maps memory, unlocked. Only the main thread knows that Python is not exiting. */
void python_gc_put_off(void) {
    if (is_due && SYS(gettid, 0) == own_pid && is_initialized() && atomic_exchange(&is_due, false))
        add_pending_call(raise_threshold, NULL);
}
