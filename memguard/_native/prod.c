/* Has the main thread call a listener at the next places where Ctrl-C could land.
 *
 * A pending call does that with no delay, and can be queued from inside an allocator. Unlike a
 * signal's handler, it runs only between bytecodes, never in the middle of a native call.
 */
#include "core.h"

#include <frameobject.h>

/* Python runs a call that queues itself again up to this often at one place. */
#define CALLS_A_TURN 32

/* All of this belongs to the main thread. */
static PyObject *listener;
static pthread_t main_thread;
static bool is_queued;
static int calls_left;
static const void *asked_frame;
static int asked_offset;
static _Thread_local bool is_paused;

static int take_turn(void *unused);

static void queue(void) {
    if (is_queued || is_paused || !listener || calls_left <= 0) return;
    is_queued = !Py_AddPendingCall(take_turn, NULL);
}

static int offset_in(PyFrameObject *frame) {
#if PY_VERSION_HEX >= 0x030B0000
    return PyFrame_GetLasti(frame);
#else
    return frame->f_lasti;
#endif
}

/* For a pending call. 3.11 loops forever in traced code while another call is pending. */
PyObject *call_untraced(PyObject *function, PyObject *frame) {
    Py_INCREF(function);
#if PY_VERSION_HEX >= 0x030B0000
    PyThreadState_EnterTracing(PyThreadState_Get());
#endif
    PyObject *result = PyObject_CallOneArg(function, frame);
#if PY_VERSION_HEX >= 0x030B0000
    PyThreadState_LeaveTracing(PyThreadState_Get());
#endif
    Py_DECREF(function);
    return result;
}

/* The listener is called again at the next place, unless it returns False. */
static int ask_listener(PyFrameObject *frame) {
    PyObject *answer = call_untraced(listener, (PyObject *)frame);
    asked_frame = frame;
    asked_offset = offset_in(frame);
    if (answer == Py_False) calls_left = 0;
    Py_XDECREF(answer);
    return answer ? 0 : -1;
}

static int take_turn(void *Py_UNUSED(unused)) {
    gate_shield_depth++;
    PyFrameObject *frame = listener && !is_paused && calls_left-- > 0 ? PyEval_GetFrame() : NULL;
    bool is_new_place = frame && (frame != asked_frame || offset_in(frame) != asked_offset);
    int status = is_new_place ? ask_listener(frame) : 0;
    gate_shield_depth--;
    is_queued = false;
    queue();
    return status;
}

/* For a look at the block, which would crawl if it were itself looked at on every step. */
PyObject *call_unprodded(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    bool was_paused = is_paused;
    is_paused = true;
    PyObject *result = call_shielded(module, arguments, count);
    is_paused = was_paused;
    if (pthread_equal(main_thread, pthread_self())) queue();
    return result;
}

/* Call it on the main thread. */
void prod_set_listener(PyObject *function) {
    main_thread = pthread_self();
    calls_left = 0;
    Py_XSETREF(listener, function == Py_None ? NULL : Py_NewRef(function));
}

/* False on any other thread, where it does nothing. */
bool prod_main_thread(int turn_count) {
    if (!pthread_equal(main_thread, pthread_self()) || !listener) return false;
    calls_left = MAX(calls_left, turn_count * CALLS_A_TURN);
    asked_frame = NULL;
    queue();
    return true;
}
