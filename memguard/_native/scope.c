/* memguard._core.NativeScope. _core.pyi says what each method does. */
#include "core.h"

static bool is_open(const Scope *scope) { return scope->generation == ledger.generation; }

static int scope_init(Scope *scope, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    long long threshold_bytes, margin_bytes;
    int is_stopping;
    PyObject *coroutine;
    if (!PyArg_ParseTuple(arguments, "LLpO", &threshold_bytes, &margin_bytes, &is_stopping,
                          &coroutine))
        return -1;
    scope->threshold_bytes = threshold_bytes;
    scope->margin_bytes = margin_bytes;
    scope->is_stopping = is_stopping;
    if (PyCoro_CheckExact(coroutine)) {
        scope->task_start = (const char *)coroutine;
        scope->task_end = scope->task_start + Py_TYPE(coroutine)->tp_basicsize;
    }
    return 0;
}

static PyObject *scope_open(Scope *scope, PyObject *is_gated) {
    Boundary boundary = callers_boundary();
    ledger_lock();
    if (!is_open(scope)) {
        events_begin();
        scope->generation = ledger.generation;
        scope->state = PyThreadState_Get();
        scope->chained_tracer = &tracer_chained;
        scope->is_gated = is_gated == Py_True;
        scope->thread = pthread_self();
        scope->shield_depth = gate_shield_depth - 1; /* it is opened under one shield */
        scope->boundary = boundary;
        scope->outer = ledger.innermost;
        scope->inner = NULL;
        if (scope->outer) scope->outer->inner = scope;
        ledger.innermost = scope;
        ledger.claimed_bytes = 0;
        gate_credit_bytes = 0;
        spilling_update();
    }
    ledger_unlock();
    Py_RETURN_NONE;
}

static PyObject *scope_close(Scope *scope, PyObject *Py_UNUSED(none)) {
    ledger_lock();
    if (is_open(scope)) {
        if (scope->outer) scope->outer->inner = scope->inner;
        if (scope->inner) scope->inner->outer = scope->outer;
        else ledger.innermost = scope->outer;
    }
    scope->generation = 0;
    spilling_update();
    tracer_recount_refusals();
    ledger_unlock();
    Py_RETURN_NONE;
}

static void scope_dealloc(Scope *scope) {
    Py_DECREF(scope_close(scope, NULL));
    Py_TYPE(scope)->tp_free(scope);
}

static PyObject *scope_answer(Scope *scope, PyObject *has_raised) {
    ledger_lock();
    scope->alerted_at_bytes = scope->asked_bytes = 0;
    scope->other_tasks_alert_count = 0;
    if (has_raised == Py_True) {
        scope->has_warned = true;
        scope->refusal_count = 0;
        scope->is_cancel_wanted = false;
        tracer_recount_refusals();
    }
    ledger_unlock();
    Py_RETURN_NONE;
}

static PyObject *scope_set_spilling(Scope *scope, PyObject *is_spilling) {
    ledger_lock();
    scope->is_spilling = is_spilling == Py_True;
    spilling_update();
    gate_credit_bytes = 0;
    ledger_unlock();
    Py_RETURN_NONE;
}

static PyObject *scope_trace(Scope *scope, PyObject *Py_UNUSED(none)) {
    ledger_lock();
    if (is_open(scope)) tracer_start(scope);
    ledger_unlock();
    Py_RETURN_NONE;
}

static PyObject *scope_take_peak(Scope *scope, PyObject *Py_UNUSED(none)) {
    ledger_lock();
    int64_t peak_bytes = scope->own_peak_bytes;
    scope->own_peak_bytes = 0;
    ledger_unlock();
    return PyLong_FromLongLong(peak_bytes);
}

static PyObject *scope_refusals(Scope *scope, PyObject *Py_UNUSED(none)) {
    ledger_lock();
    long long count = scope->refusal_count, refused_bytes = scope->refused_bytes;
    long long used_bytes = scope->used_at_refusal_bytes;
    ledger_unlock();
    return Py_BuildValue("LLL", count, refused_bytes, used_bytes);
}

static PyObject *scope_native_callers(Scope *scope, PyObject *Py_UNUSED(none)) {
    Callers callers = callers_within(&scope->boundary, KIND_CALLBACK);
    if (callers.kinds) return PyUnicode_FromString("listed");
    if (callers_drop_errors(&scope->boundary)) return PyUnicode_FromString("drops_errors");
    return PyUnicode_FromString(callers.checks_signals ? "interruptible" : "unknown");
}

static PyMethodDef methods[] = {
    {"open", (PyCFunction)scope_open, METH_O, NULL},
    {"close", (PyCFunction)scope_close, METH_NOARGS, NULL},
    {"answer", (PyCFunction)scope_answer, METH_O, NULL},
    {"set_spilling", (PyCFunction)scope_set_spilling, METH_O, NULL},
    {"trace", (PyCFunction)scope_trace, METH_NOARGS, NULL},
    {"take_peak", (PyCFunction)scope_take_peak, METH_NOARGS, NULL},
    {"refusals", (PyCFunction)scope_refusals, METH_NOARGS, NULL},
    {"native_callers", (PyCFunction)scope_native_callers, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyTypeObject ScopeType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "memguard._core.NativeScope",
    .tp_basicsize = sizeof(Scope),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)scope_init,
    .tp_dealloc = (destructor)scope_dealloc,
    .tp_methods = methods,
};
