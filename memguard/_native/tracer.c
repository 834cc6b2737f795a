/* Lets Python hear the error of a refusal before any handler does, and trace another thread.
 *
 * From 3.12 sys.monitoring does the tracing, and errors are only filtered here. Before that, a
 * trace function goes in front of the thread's own, and passes that its usual events.
 */
#define Py_BUILD_CORE_MODULE
#include "core.h"

#include <frameobject.h>

_Thread_local Py_tracefunc tracer_chained;
static atomic_bool has_refused; /* some scope has a refusal that has not been answered */

#if PY_VERSION_HEX < 0x030C0000
#if PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_frame.h>
#include <internal/pycore_interp.h>
#endif

static PyObject *listener, *event_names[PyTrace_OPCODE + 1];

static int on_event(PyObject *object, PyFrameObject *frame, int event, PyObject *detail);

/* Python then calls it for errors, and after the first call for all other events too. */
static void put_in_front(PyThreadState *state, Py_tracefunc *chained) {
    if (state->c_tracefunc == on_event) return;
    *chained = state->c_tracefunc;
    state->c_tracefunc = on_event;
}

static int on_event(PyObject *object, PyFrameObject *frame, int event, PyObject *detail) {
    PyThreadState *state = PyThreadState_Get();
    if (tracer_chained && event != PyTrace_OPCODE) {
        int status = tracer_chained(object, frame, event, detail);
        put_in_front(state, &tracer_chained); /* it may have replaced itself */
        if (status) return status;
    }
    if (event == PyTrace_RETURN) frame->f_trace_opcodes = 0; /* a later debugger expects none */
    if (!event_names[event]) return 0;
    gate_shield_depth++;
    PyObject *answer = PyObject_CallFunctionObjArgs(listener, frame, event_names[event],
                                                    detail ? detail : Py_None, NULL);
    gate_shield_depth--;
    if (answer == Py_False) state->c_tracefunc = tracer_chained;
    Py_XDECREF(answer);
    return answer ? 0 : -1;
}

PyObject *trace_with(PyObject *Py_UNUSED(module), PyObject *function) {
    if (listener) Py_RETURN_NONE;
    if (!(event_names[PyTrace_CALL] = PyUnicode_InternFromString("call")) ||
        !(event_names[PyTrace_EXCEPTION] = PyUnicode_InternFromString("exception")) ||
        !(event_names[PyTrace_OPCODE] = PyUnicode_InternFromString("opcode")))
        return NULL;
    listener = Py_NewRef(function);
    Py_RETURN_NONE;
}

/* Call it locked, and with the GIL. */
void tracer_start(Scope *scope) {
    put_in_front(scope->state, scope->chained_tracer);
#if PY_VERSION_HEX >= 0x030B0000
    /* Traced code spins while this flag is up, as it is when anyone has sent an exception to a
       thread that is blocked. That thread raises the flag again when it takes the GIL. */
    scope->state->interp->ceval.pending.async_exc = 0;
    PyThreadState_EnterTracing(scope->state);
    PyThreadState_LeaveTracing(scope->state); /* which has the interpreter notice */
#else
    scope->state->cframe->use_tracing = !scope->state->tracing;
#endif
}
#else
PyObject *trace_with(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(function)) { Py_RETURN_NONE; }
void tracer_start(Scope *Py_UNUSED(scope)) {}
#endif

/* Call it locked. It may be inside an allocator, on any thread, and without the GIL. */
void tracer_note_refusal(Scope *scope) {
    scope->refusal_count++;
    has_refused = true;
#if PY_VERSION_HEX < 0x030C0000
    put_in_front(scope->state, scope->chained_tracer);
#endif
}

/* When a scope has answered its refusals, or has closed. Call it locked. */
void tracer_recount_refusals(void) {
    if (!has_refused) return;
    bool is_left = false;
    for EACH_SCOPE(scope) is_left |= scope->refusal_count > 0;
    has_refused = is_left;
}

PyObject *tracer_has_refused(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyBool_FromLong(has_refused);
}

PyObject *call_if_refused(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    return has_refused ? call_shielded(module, arguments, count) : Py_NewRef(Py_None);
}
