/* Has the main thread size its own variables as memory usage grows, and logs the result.
 *
 * A process that is killed cannot be asked afterwards, and a function's variables are gone once it
 * returns. Another thread could do this only by holding references behind the program's back.
 */
#include "core.h"

#define LEAST_STEP_BYTES (12 * MIB)
#define SNAPSHOTS_BURST_NS 15000000

static PyObject *snapshot_function;
static pthread_t main_thread;
static bool is_queued; /* the main thread's */

/* These are used with the ledger locked. */
static int64_t due_at_bytes, settled_bytes;
static bool wants_repeat; /* the value that set off the last snapshot may have had no name yet */
static Allowance allowance;

static int64_t next_step_bytes(void) {
    return ledger.need_bytes + MAX(ledger.need_bytes / 10, LEAST_STEP_BYTES);
}

void snapshot_begin(void) {
    due_at_bytes = next_step_bytes();
    settled_bytes = ledger.need_bytes;
    wants_repeat = false;
}

/* The program has moved on from a line that grew, so its value has a name now. Call it locked. */
void snapshot_repeat(void) {
    settled_bytes = MIN(settled_bytes, ledger.need_bytes);
    if (ledger.need_bytes - settled_bytes < LEAST_STEP_BYTES) return;
    settled_bytes = ledger.need_bytes;
    wants_repeat = true;
}

/* Call it locked. */
bool snapshot_is_due(int64_t coming_bytes) {
    due_at_bytes = MIN(due_at_bytes, next_step_bytes());
    bool has_grown = ledger.need_bytes + coming_bytes >= due_at_bytes;
    bool would_read_disk = ledger.need_bytes > ledger.own_bytes;
    return snapshot_function && (has_grown || wants_repeat) && !would_read_disk &&
           allowance_is_left(&allowance, SNAPSHOTS_BURST_NS);
}

static int take_snapshot(PyObject *frame) {
    int64_t started_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    PyObject *found = call_untraced(snapshot_function, frame);
    ledger_lock();
    ledger_measure();
    if (found && PyBytes_Check(found)) events_emit('v', PyBytes_AS_STRING(found));
    wants_repeat = ledger.need_bytes >= due_at_bytes + LEAST_STEP_BYTES;
    due_at_bytes = next_step_bytes();
    allowance.left_ns -= clock_ns(CLOCK_THREAD_CPUTIME_ID) - started_ns;
    ledger_unlock();
    Py_XDECREF(found);
    return found ? 0 : -1;
}

static int run_pending_snapshot(void *Py_UNUSED(unused)) {
    bool is_in_guards_code = gate_shield_depth++;
    PyFrameObject *frame = snapshot_function && !is_in_guards_code ? PyEval_GetFrame() : NULL;
    int status = frame ? take_snapshot((PyObject *)frame) : 0;
    gate_shield_depth--;
    is_queued = false;
    return status;
}

/* It does nothing on any thread but the main one. */
void snapshot_queue(void) {
    if (pthread_equal(main_thread, pthread_self()) && !is_queued && !gate_shield_depth)
        is_queued = !Py_AddPendingCall(run_pending_snapshot, NULL);
}

PyObject *snapshot_with(PyObject *Py_UNUSED(module), PyObject *function) {
    PyObject *before = snapshot_function;
    ledger_lock();
    main_thread = pthread_self();
    snapshot_function = function == Py_None ? NULL : Py_NewRef(function);
    ledger_unlock();
    Py_XDECREF(before);
    Py_RETURN_NONE;
}

PyObject *snapshot_now(PyObject *Py_UNUSED(module), PyObject *frame) {
    if (snapshot_function && take_snapshot(frame)) return NULL;
    Py_RETURN_NONE;
}
