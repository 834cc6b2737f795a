/* memguard._core.Slot. _core.pyi says what each method does. */
#include "core.h"

static bool is_open(const Slot *slot) { return slot->generation == ledger.generation; }

static int slot_init(Slot *slot, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    long long threshold_bytes, margin_bytes;
    int is_stopping;
    PyObject *coroutine;
    if (!PyArg_ParseTuple(arguments, "LLpO", &threshold_bytes, &margin_bytes, &is_stopping,
                          &coroutine))
        return -1;
    slot->threshold_bytes = threshold_bytes;
    slot->margin_bytes = margin_bytes;
    slot->is_stopping = is_stopping;
    if (PyCoro_CheckExact(coroutine)) {
        slot->task_start = (const char *)coroutine;
        slot->task_end = slot->task_start + Py_TYPE(coroutine)->tp_basicsize;
    }
    return 0;
}

static PyObject *slot_open(Slot *slot, PyObject *is_gated) {
    Boundary boundary = callers_boundary();
    ledger_lock();
    if (!is_open(slot)) {
        trail_begin();
        slot->generation = ledger.generation;
        slot->state = PyThreadState_Get();
        slot->chained_tracer = &tracer_chained;
        slot->is_gated = is_gated == Py_True;
        slot->thread = pthread_self();
        slot->shield_depth = gate_shield_depth - 1; /* it is opened under one shield */
        slot->boundary = boundary;
        slot->outer = ledger.innermost;
        slot->inner = NULL;
        if (slot->outer) slot->outer->inner = slot;
        ledger.innermost = slot;
        ledger.claimed_bytes = 0;
        gate_credit_bytes = 0;
        spilling_update();
    }
    ledger_unlock();
    Py_RETURN_NONE;
}

static PyObject *slot_close(Slot *slot, PyObject *Py_UNUSED(none)) {
    ledger_lock();
    if (is_open(slot)) {
        if (slot->outer) slot->outer->inner = slot->inner;
        if (slot->inner) slot->inner->outer = slot->outer;
        else ledger.innermost = slot->outer;
    }
    slot->generation = 0;
    spilling_update();
    tracer_recount_refusals();
    ledger_unlock();
    Py_RETURN_NONE;
}

static void slot_dealloc(Slot *slot) {
    Py_DECREF(slot_close(slot, NULL));
    Py_TYPE(slot)->tp_free(slot);
}

static PyObject *slot_answer(Slot *slot, PyObject *has_raised) {
    ledger_lock();
    slot->alerted_at_bytes = slot->asked_bytes = 0;
    slot->other_tasks_alert_count = 0;
    if (has_raised == Py_True) {
        slot->was_told_stuck = true;
        slot->refusal_count = 0;
        slot->is_cancel_wanted = false;
        tracer_recount_refusals();
    }
    ledger_unlock();
    Py_RETURN_NONE;
}

static PyObject *slot_set_spilling(Slot *slot, PyObject *is_spilling) {
    ledger_lock();
    slot->is_spilling = is_spilling == Py_True;
    spilling_update();
    gate_credit_bytes = 0;
    ledger_unlock();
    Py_RETURN_NONE;
}

static PyObject *slot_trace(Slot *slot, PyObject *Py_UNUSED(none)) {
    ledger_lock();
    if (is_open(slot)) tracer_start(slot);
    ledger_unlock();
    Py_RETURN_NONE;
}

static PyObject *slot_take_peak(Slot *slot, PyObject *Py_UNUSED(none)) {
    ledger_lock();
    int64_t peak_bytes = slot->own_peak_bytes;
    slot->own_peak_bytes = 0;
    ledger_unlock();
    return PyLong_FromLongLong(peak_bytes);
}

static PyObject *slot_refusals(Slot *slot, PyObject *Py_UNUSED(none)) {
    ledger_lock();
    long long count = slot->refusal_count, refused_bytes = slot->refused_bytes;
    long long used_bytes = slot->used_at_refusal_bytes;
    ledger_unlock();
    return Py_BuildValue("LLL", count, refused_bytes, used_bytes);
}

static PyObject *slot_native_callers(Slot *slot, PyObject *Py_UNUSED(none)) {
    Callers callers = callers_within(&slot->boundary, KIND_CALLBACK);
    if (callers.kinds) return PyUnicode_FromString("listed");
    if (callers_drop_errors(&slot->boundary)) return PyUnicode_FromString("drops_errors");
    return PyUnicode_FromString(callers.checks_signals ? "interruptible" : "unknown");
}

static PyMethodDef methods[] = {
    {"open", (PyCFunction)slot_open, METH_O, NULL},
    {"close", (PyCFunction)slot_close, METH_NOARGS, NULL},
    {"answer", (PyCFunction)slot_answer, METH_O, NULL},
    {"set_spilling", (PyCFunction)slot_set_spilling, METH_O, NULL},
    {"trace", (PyCFunction)slot_trace, METH_NOARGS, NULL},
    {"take_peak", (PyCFunction)slot_take_peak, METH_NOARGS, NULL},
    {"refusals", (PyCFunction)slot_refusals, METH_NOARGS, NULL},
    {"native_callers", (PyCFunction)slot_native_callers, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyTypeObject SlotType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "memguard._core.Slot",
    .tp_basicsize = sizeof(Slot),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)slot_init,
    .tp_dealloc = (destructor)slot_dealloc,
    .tp_methods = methods,
};
