/* Has the main thread size its own variables as the use grows, and adds the result to the trail.
 *
 * A process that is killed cannot be asked afterwards, and a function's variables are gone once it
 * returns. Another thread could do this only by holding references behind the program's back.
 */
#include "core.h"

#define LEAST_STEP_BYTES (12 * MIB)
#define SURVEYS_BURST_NS 15000000

static PyObject *surveyor;
static pthread_t main_thread;
static bool is_queued; /* the main thread's */

/* These are used with the ledger locked. */
static int64_t due_at_bytes, settled_bytes;
static bool wants_repeat; /* the value that set off the last survey may have had no name yet */
static Allowance allowance;

static int64_t next_step_bytes(void) {
    return ledger.need_bytes + MAX(ledger.need_bytes / 10, LEAST_STEP_BYTES);
}

void survey_begin(void) {
    due_at_bytes = next_step_bytes();
    settled_bytes = ledger.need_bytes;
    wants_repeat = false;
}

/* The program has moved on from a line that grew, so its value has a name now. Call it locked. */
void survey_repeat(void) {
    settled_bytes = MIN(settled_bytes, ledger.need_bytes);
    if (ledger.need_bytes - settled_bytes < LEAST_STEP_BYTES) return;
    settled_bytes = ledger.need_bytes;
    wants_repeat = true;
}

/* Call it locked. */
bool survey_is_due(int64_t coming_bytes) {
    due_at_bytes = MIN(due_at_bytes, next_step_bytes());
    bool has_grown = ledger.need_bytes + coming_bytes >= due_at_bytes;
    bool would_read_disk = ledger.need_bytes > ledger.own_bytes;
    return surveyor && (has_grown || wants_repeat) && !would_read_disk &&
           allowance_is_left(&allowance, SURVEYS_BURST_NS);
}

static int take_survey(PyObject *frame) {
    int64_t started_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    PyObject *found = call_untraced(surveyor, frame);
    ledger_lock();
    ledger_measure();
    if (found && PyBytes_Check(found)) trail_emit('v', PyBytes_AS_STRING(found));
    wants_repeat = ledger.need_bytes >= due_at_bytes + LEAST_STEP_BYTES;
    due_at_bytes = next_step_bytes();
    allowance.left_ns -= clock_ns(CLOCK_THREAD_CPUTIME_ID) - started_ns;
    ledger_unlock();
    Py_XDECREF(found);
    return found ? 0 : -1;
}

static int take_turn(void *Py_UNUSED(unused)) {
    bool is_in_guards_code = gate_shield_depth++;
    PyFrameObject *frame = surveyor && !is_in_guards_code ? PyEval_GetFrame() : NULL;
    int status = frame ? take_survey((PyObject *)frame) : 0;
    gate_shield_depth--;
    is_queued = false;
    return status;
}

/* It does nothing on any thread but the main one. */
void survey_queue(void) {
    if (pthread_equal(main_thread, pthread_self()) && !is_queued && !gate_shield_depth)
        is_queued = !Py_AddPendingCall(take_turn, NULL);
}

PyObject *survey_with(PyObject *Py_UNUSED(module), PyObject *function) {
    PyObject *before = surveyor;
    ledger_lock();
    main_thread = pthread_self();
    surveyor = function == Py_None ? NULL : Py_NewRef(function);
    ledger_unlock();
    Py_XDECREF(before);
    Py_RETURN_NONE;
}

PyObject *survey_now(PyObject *Py_UNUSED(module), PyObject *frame) {
    if (surveyor && take_survey(frame)) return NULL;
    Py_RETURN_NONE;
}
