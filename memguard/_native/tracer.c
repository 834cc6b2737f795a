/* Sets a trace function on another thread, for the Pythons that have no sys.monitoring. */
#define Py_BUILD_CORE_MODULE
#include "core.h"

#include <frameobject.h>

#if PY_VERSION_HEX < 0x030C0000
#if PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_interp.h>
#endif

static PyObject *listener;

static void set_tracer(PyThreadState *state, Py_tracefunc tracer) {
    state->c_tracefunc = tracer;
#if PY_VERSION_HEX >= 0x030B0000
    PyThreadState_EnterTracing(state);
    PyThreadState_LeaveTracing(state); /* which has the interpreter notice */
#else
    state->cframe->use_tracing = !state->tracing && (tracer || state->c_profilefunc);
#endif
}

/* The thread is traced until the listener returns False. */
static int on_event(PyObject *Py_UNUSED(object), PyFrameObject *frame, int event,
                    PyObject *Py_UNUSED(detail)) {
    gate_shield_depth++;
    PyObject *answer = PyObject_CallFunction(listener, "Oi", frame, event);
    gate_shield_depth--;
    if (answer == Py_False) set_tracer(PyThreadState_Get(), NULL);
    Py_XDECREF(answer);
    return answer ? 0 : -1;
}

static bool trace(unsigned long thread_id, PyObject *function) {
    PyInterpreterState *interpreter = PyInterpreterState_Get();
#if PY_VERSION_HEX >= 0x030B0000
    /* Traced code spins while this flag is up, as it is when anyone has sent an exception to a
       thread that is blocked. That thread raises the flag again when it takes the GIL. */
    interpreter->ceval.pending.async_exc = 0;
#endif
    PyThreadState *state = PyInterpreterState_ThreadHead(interpreter);
    while (state && state->thread_id != thread_id) state = PyThreadState_Next(state);
    if (!state || (state->c_tracefunc && state->c_tracefunc != on_event)) return false;
    if (!listener) listener = Py_NewRef(function);
    set_tracer(state, on_event);
    /* It may be in a long call, and should be heard from as soon as that returns. */
    int was_collecting = PyGC_Disable(); /* a finalizer could let the thread leave the frame */
    PyFrameObject *frame = PyThreadState_GetFrame(state);
    if (was_collecting) PyGC_Enable();
    if (frame && PyObject_SetAttrString((PyObject *)frame, "f_trace_opcodes", Py_True))
        PyErr_Clear();
    Py_XDECREF(frame);
    return true;
}
#else
static bool trace(unsigned long Py_UNUSED(thread_id), PyObject *Py_UNUSED(function)) {
    return false;
}
#endif

/* False if the thread has ended, or has a trace function of its own. All threads share the first
   listener that was given. */
PyObject *trace_thread(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned long thread_id;
    PyObject *function;
    if (!PyArg_ParseTuple(arguments, "kO", &thread_id, &function)) return NULL;
    return PyBool_FromLong(trace(thread_id, function));
}
