/* Cancels a polars query by the flag that polars' own handler sets on Ctrl-C.
 *
 * A real SIGINT will not do: notebooks replace that handler, and Python would raise for it too. The
 * flag is the low bit of a word that also counts the calls under way, and the last of them clears
 * it. It fails every call, whatever its thread. So other threads are parked meanwhile: each call
 * begins by letting go of the GIL, and that is hooked.
 */
#include "core.h"

#include <unistd.h>

#define FLAG ((uint64_t)1)
#define BYSTANDER_CAPACITY 1024
#define WAIT_US 1000
#define MOST_WAIT_COUNT 10000 /* the query's own callback may be waiting for the bystander */

static _Atomic uint64_t *state;
static uint64_t one_call; /* what each call adds to the word */
static Site site;
static PyThreadState *(*save_thread)(void);

static pthread_t bystanders[BYSTANDER_CAPACITY]; /* written and read with the GIL */
static atomic_long bystander_count, parked_count;

static PyThreadState *parking_save_thread(void) {
    bool is_bystander = false;
    for (long index = 0; index < bystander_count; index++)
        is_bystander |= pthread_equal(bystanders[index], pthread_self());
    PyThreadState *saved = save_thread();
    if (!is_bystander) return saved;
    parked_count++;
    for (int count = 0; count < MOST_WAIT_COUNT && (bystander_count || *state & FLAG); count++)
        usleep(WAIT_US);
    parked_count--;
    return saved;
}

static void forget_in_child(void) { bystander_count = parked_count = 0; }

PyObject *know_polars(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    unsigned long long address, one_call_adds;
    if (!PyArg_ParseTuple(arguments, "sKK", &path, &address, &one_call_adds)) return NULL;
    if (!state) pthread_atfork(NULL, NULL, forget_in_child);
    state = (_Atomic uint64_t *)(uintptr_t)address;
    one_call = one_call_adds;
    return PyBool_FromLong(site.address || find_sites(path, "PyEval_SaveThread", &site, 1));
}

bool hook_polars(bool on) {
    if (on) return site_hook(site, parking_save_thread, (void **)&save_thread);
    site_unhook(site, parking_save_thread, save_thread);
    bystander_count = 0;
    return false;
}

PyObject *park_at_polars(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *ids;
    Py_ssize_t ids_bytes;
    if (!PyArg_ParseTuple(arguments, "y#", &ids, &ids_bytes)) return NULL;
    if ((size_t)ids_bytes > sizeof bystanders) return PyLong_FromLong(-1);
    memcpy(bystanders, ids, (size_t)ids_bytes);
    bystander_count = (long)((size_t)ids_bytes / sizeof *bystanders);
    return PyLong_FromLong(parked_count);
}

/* Any other value means that further calls are under way, or that the word has another layout. */
PyObject *cancel_polars(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned call_count;
    if (!PyArg_ParseTuple(arguments, "I", &call_count)) return NULL;
    uint64_t expected = one_call * call_count;
    if (expected) atomic_compare_exchange_strong(state, &expected, expected | FLAG);
    Py_RETURN_NONE;
}
