/* memguard._core: the Python face of the C core. _core.pyi says what each function does. */
#include "core.h"

#include <errno.h>

static Slot *slot_at(PyObject *index) {
    long number = PyLong_AsLong(index);
    if (number >= 0 && number < SLOT_COUNT) return &ledger.slots[number];
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_IndexError, "no such slot");
    return NULL;
}

static PyObject *open_slot(PyObject *Py_UNUSED(module), PyObject *arguments) {
    static uint64_t serial;
    long long line_bytes, margin_bytes;
    int is_stopping;
    PyObject *task;
    if (!PyArg_ParseTuple(arguments, "LLpO", &line_bytes, &margin_bytes, &is_stopping, &task))
        return NULL;
    Slot slot = {.is_open = true, .is_stopping = is_stopping, .serial = ++serial,
                 .thread = pthread_self(), .thread_state = PyThreadState_Get(),
                 .line_bytes = line_bytes, .margin_bytes = margin_bytes};
    if (PyCoro_CheckExact(task)) {
        slot.task_start = (const char *)task;
        slot.task_end = slot.task_start + Py_TYPE(task)->tp_basicsize;
    }
    ledger_lock();
    int index = 0;
    while (index < SLOT_COUNT && ledger.slots[index].is_open) index++;
    if (index < SLOT_COUNT) {
        ledger.claimed_bytes = 0;
        ledger.slots[index] = slot;
        ledger.slot_end = MAX(ledger.slot_end, index + 1);
    }
    ledger_unlock();
    if (index == SLOT_COUNT)
        return PyErr_Format(PyExc_RuntimeError, "at most %d guards can be open", SLOT_COUNT);
    return PyLong_FromLong(index);
}

static PyObject *change_slot(PyObject *index, void (*change)(Slot *)) {
    Slot *slot = slot_at(index);
    if (!slot) return NULL;
    ledger_lock();
    change(slot);
    ledger_unlock();
    Py_RETURN_NONE;
}

static void do_arm(Slot *slot) {
    slot->is_gated = true;
    gate_credit_bytes = 0;
}
static void do_disarm(Slot *slot) { slot->is_gated = false; }
static void do_hush(Slot *slot) { slot->was_told = true; }
static void do_close(Slot *slot) {
    slot->is_open = false;
    while (ledger.slot_end && !ledger.slots[ledger.slot_end - 1].is_open) ledger.slot_end--;
}

#define SLOT_FUNCTION(name, change)                                                               \
    static PyObject *name(PyObject *Py_UNUSED(module), PyObject *index) {                         \
        return change_slot(index, change);                                                        \
    }
SLOT_FUNCTION(arm, do_arm)
SLOT_FUNCTION(disarm, do_disarm)
SLOT_FUNCTION(hush, do_hush)
SLOT_FUNCTION(close_slot, do_close)

static PyObject *slot_state(PyObject *Py_UNUSED(module), PyObject *index) {
    Slot *slot = slot_at(index);
    if (!slot) return NULL;
    ledger_lock();
    Slot copy = *slot;
    ledger_unlock();
    return Py_BuildValue("LLL", (long long)copy.peak_bytes, (long long)copy.refused_bytes,
                         (long long)copy.used_at_refusal_bytes);
}

static PyObject *publish(PyObject *Py_UNUSED(module), PyObject *arguments) {
    long long others_bytes, system_line_bytes;
    const char *pids;
    Py_ssize_t pids_bytes;
    if (!PyArg_ParseTuple(arguments, "LLy#", &others_bytes, &system_line_bytes, &pids, &pids_bytes))
        return NULL;
    if ((size_t)pids_bytes > sizeof ledger.pids) pids_bytes = 0;
    ledger_lock();
    memcpy(ledger.pids, pids, (size_t)pids_bytes);
    ledger.pid_count = (int)((size_t)pids_bytes / sizeof(int));
    ledger.others_bytes = others_bytes;
    ledger.system_line_bytes = system_line_bytes;
    ledger_unlock();
    Py_RETURN_NONE;
}

static PyObject *measure(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    ledger_lock();
    int64_t used_bytes = ledger_measure();
    ledger_unlock();
    return PyLong_FromLongLong(used_bytes);
}

static PyObject *start(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    if ((errno = watchdog_start())) return PyErr_SetFromErrno(PyExc_OSError);
    Py_RETURN_NONE;
}

static PyObject *stop(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    /* The watchdog may be writing to a pipe that a Python thread drains, as in Jupyter. */
    Py_BEGIN_ALLOW_THREADS
    watchdog_stop();
    Py_END_ALLOW_THREADS
    untouched_clear();
    gate_credit_bytes = NO_LINE;
    Py_RETURN_NONE;
}

static PyObject *wait_for_news(PyObject *Py_UNUSED(module), PyObject *timeout) {
    double timeout_s = PyFloat_AsDouble(timeout);
    if (PyErr_Occurred()) return NULL;
    Py_BEGIN_ALLOW_THREADS
    supervisor_wait(timeout_s);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *wake(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    supervisor_wake();
    watchdog_nudge();
    Py_RETURN_NONE;
}

static PyObject *record_to(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int descriptor, offset;
    if (!PyArg_ParseTuple(arguments, "ii", &descriptor, &offset)) return NULL;
    watchdog_record_to(descriptor, offset);
    Py_RETURN_NONE;
}

static PyObject *shield(PyObject *Py_UNUSED(module), PyObject *step) {
    gate_shield_depth += PyObject_IsTrue(step) ? 1 : -1;
    Py_RETURN_NONE;
}

static void *numpy_handler(PyObject *api) {
    enum { DEFAULT_HANDLER_INDEX = 306 };
    void **table = PyCapsule_CheckExact(api) ? PyCapsule_GetPointer(api, NULL) : NULL;
    PyObject *capsule = table ? *(PyObject **)table[DEFAULT_HANDLER_INDEX] : NULL;
    void *handler = capsule ? PyCapsule_GetPointer(capsule, "mem_handler") : NULL;
    PyErr_Clear();
    return handler;
}

static PyObject *hook(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    int on;
    PyObject *detail = Py_None;
    if (!PyArg_ParseTuple(arguments, "sp|O", &name, &on, &detail)) return NULL;
    if (!strcmp(name, "python")) {
        if (on) python_header_bytes = detail == Py_True ? 2 * sizeof(size_t) : 0;
        return PyBool_FromLong(hook_python(on));
    }
    if (!strcmp(name, "numpy")) return PyBool_FromLong(hook_numpy(on, numpy_handler(detail)));
    if (!strcmp(name, "torch")) return PyBool_FromLong(hook_torch(on));
    if (!strcmp(name, "pandas")) return PyBool_FromLong(hook_pandas_parser(on));
    if (!strcmp(name, "arrow")) return PyBool_FromLong(hook_arrow(on));
    if (!strcmp(name, "tensorflow"))
        return PyBool_FromLong((!on || tensorflow_is_known()) && hook_tensorflow(on));
    return PyErr_Format(PyExc_ValueError, "no hook is named %s", name);
}

static PyObject *knows_tensorflow(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyBool_FromLong(tensorflow_is_known());
}

static PyObject *last_arrow_request(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyLong_FromLongLong(arrow_last_request());
}

static PyObject *set_arrow_floor(PyObject *Py_UNUSED(module), PyObject *size) {
    long long floor_bytes = PyLong_AsLongLong(size);
    if (PyErr_Occurred()) return NULL;
    arrow_set_floor(floor_bytes);
    Py_RETURN_NONE;
}

static PyObject *is_arrow_cancellable(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyBool_FromLong(arrow_handles_sigint());
}

static PyMethodDef functions[] = {
    {"open_slot", open_slot, METH_VARARGS, NULL},
    {"arm", arm, METH_O, NULL},
    {"disarm", disarm, METH_O, NULL},
    {"hush", hush, METH_O, NULL},
    {"close_slot", close_slot, METH_O, NULL},
    {"slot_state", slot_state, METH_O, NULL},
    {"publish", publish, METH_VARARGS, NULL},
    {"measure", measure, METH_NOARGS, NULL},
    {"start", start, METH_NOARGS, NULL},
    {"stop", stop, METH_NOARGS, NULL},
    {"wait", wait_for_news, METH_O, NULL},
    {"wake", wake, METH_NOARGS, NULL},
    {"record_to", record_to, METH_VARARGS, NULL},
    {"shield", shield, METH_O, NULL},
    {"hook", hook, METH_VARARGS, NULL},
    {"knows_tensorflow", knows_tensorflow, METH_NOARGS, NULL},
    {"last_arrow_request", last_arrow_request, METH_NOARGS, NULL},
    {"set_arrow_floor", set_arrow_floor, METH_O, NULL},
    {"is_arrow_cancellable", is_arrow_cancellable, METH_NOARGS, NULL},
    {"summarize_chunk", summarize_chunk, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

/* Runs before Python does in a forked child, which allocates before its own fork handlers run. */
static void forget_in_child(void) {
    ledger_reset();
    watchdog_forget();
    gate_credit_bytes = NO_LINE;
}

PyMODINIT_FUNC PyInit__core(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "memguard._core",
                                     .m_size = -1, .m_methods = functions};
    gate_init();
    pthread_atfork(NULL, NULL, forget_in_child);
    return PyModule_Create(&definition);
}
