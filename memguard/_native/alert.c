/* Has the main thread call a listener at the next place where Ctrl-C could land.
 *
 * A pending call can be queued from inside an allocator. Unlike a signal's handler, it runs only
 * between bytecodes, never in the middle of a native call.
 */
#include "core.h"

/* All of this belongs to the main thread. */
static PyObject *listener;
static pthread_t main_thread;
static bool is_queued;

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

static int call_listener(void *Py_UNUSED(unused)) {
    gate_shield_depth++;
    PyObject *frame = (PyObject *)PyEval_GetFrame();
    PyObject *result = frame ? call_untraced(listener, frame) : Py_NewRef(Py_None);
    gate_shield_depth--;
    is_queued = false;
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* Call it on the main thread. */
PyObject *alert_listen(PyObject *Py_UNUSED(module), PyObject *function) {
    main_thread = pthread_self();
    Py_XSETREF(listener, Py_NewRef(function));
    Py_RETURN_NONE;
}

/* False on any other thread, where it does nothing. */
bool alert_main_thread(void) {
    if (!listener || !pthread_equal(main_thread, pthread_self())) return false;
    if (!is_queued) is_queued = !Py_AddPendingCall(call_listener, NULL);
    return true;
}
