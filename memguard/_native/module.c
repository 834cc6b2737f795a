/* memguard._core: the Python face of the C core. _core.pyi says what each function does. */
#include "core.h"

#include <errno.h>

#define FRESH_FOR_NS 500000

static PyObject *publish(PyObject *Py_UNUSED(module), PyObject *arguments) {
    long long others_bytes, system_threshold_bytes, fatal_bytes;
    const char *pids;
    Py_ssize_t pids_bytes;
    if (!PyArg_ParseTuple(arguments, "LLLy#", &others_bytes, &system_threshold_bytes, &fatal_bytes,
                          &pids, &pids_bytes))
        return NULL;
    if ((size_t)pids_bytes > sizeof ledger.pids) pids_bytes = 0;
    ledger_lock();
    memcpy(ledger.pids, pids, (size_t)pids_bytes);
    ledger.pid_count = (int)((size_t)pids_bytes / sizeof(int));
    ledger.others_bytes = others_bytes;
    ledger.system_threshold_bytes = system_threshold_bytes;
    ledger.fatal_bytes = fatal_bytes;
    ledger_measure();
    ledger_unlock();
    Py_RETURN_NONE;
}

static PyObject *own_bytes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    ledger_lock();
    if (clock_ns(CLOCK_MONOTONIC) - ledger.measured_at_ns > FRESH_FOR_NS) ledger_measure();
    int64_t size_bytes = ledger.own_bytes;
    ledger_unlock();
    return PyLong_FromLongLong(size_bytes);
}

static PyObject *start(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    if ((errno = watchdog_start())) return PyErr_SetFromErrno(PyExc_OSError);
    Py_RETURN_NONE;
}

static PyObject *stop(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    /* The watchdog may be writing to a pipe that a Python thread drains, as in Jupyter. */
    Py_BEGIN_ALLOW_THREADS
    if (!events_are_streamed()) watchdog_stop();
    watchdog_record_to(-1, 0, 0, 0);
    Py_END_ALLOW_THREADS
    untouched_clear();
    ledger_lock();
    ledger.alarm_bytes = ledger.lowest_bytes = UNLIMITED;
    ledger.awaits_child = false;
    ledger_unlock();
    gate_credit_bytes = forks_is_counted() ? 0 : UNLIMITED;
    Py_RETURN_NONE;
}

static PyObject *pause_watchdog(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    if (events_are_streamed() && !ledger.innermost) watchdog_stop();
    Py_RETURN_NONE;
}

static PyObject *wait_for_wakeup(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned wakeup_count;
    double timeout_s;
    if (!PyArg_ParseTuple(arguments, "Id", &wakeup_count, &timeout_s)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    wakeup_count = poller_wait(wakeup_count, timeout_s);
    Py_END_ALLOW_THREADS
    return PyLong_FromUnsignedLong(wakeup_count);
}

static PyObject *wake(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    poller_wake();
    watchdog_wake();
    Py_RETURN_NONE;
}

static PyObject *set_alarm(PyObject *Py_UNUSED(module), PyObject *arguments) {
    long long alarm_bytes, lowest_bytes;
    int awaits_child;
    if (!PyArg_ParseTuple(arguments, "LLp", &alarm_bytes, &lowest_bytes, &awaits_child))
        return NULL;
    ledger_lock();
    ledger.alarm_bytes = alarm_bytes;
    ledger.lowest_bytes = lowest_bytes;
    ledger.awaits_child = awaits_child;
    ledger_unlock();
    Py_RETURN_NONE;
}

static PyObject *record_to(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int descriptor, used_offset, location_offset, location_width;
    if (!PyArg_ParseTuple(arguments, "iiii", &descriptor, &used_offset, &location_offset,
                          &location_width))
        return NULL;
    watchdog_record_to(descriptor, used_offset, location_offset, location_width);
    Py_RETURN_NONE;
}

static PyObject *list_caller(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *files;
    unsigned kinds;
    if (!PyArg_ParseTuple(arguments, "zI", &files, &kinds)) return NULL;
    return PyBool_FromLong(callers_list(files, kinds));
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
    /* The profiler and a guarded parent need these without a guard too. */
    bool stays = on || events_are_streamed() || forks_is_counted();
    if (!strcmp(name, "python"))
        return PyBool_FromLong(hook_python(stays) && python_objects_are_gated());
    if (!strcmp(name, "numpy")) return PyBool_FromLong(hook_numpy(stays, numpy_handler(detail)));
    if (!strcmp(name, "torch")) return PyBool_FromLong(hook_torch(stays));
    if (!strcmp(name, "pandas")) return PyBool_FromLong(hook_pandas_parser(on));
    if (!strcmp(name, "arrow")) return PyBool_FromLong(hook_arrow(on));
    if (!strcmp(name, "duckdb")) return PyBool_FromLong(hook_duckdb(on));
    if (!strcmp(name, "polars")) return PyBool_FromLong(hook_polars(on));
    if (!strcmp(name, "tensorflow"))
        return PyBool_FromLong((!on || tensorflow_is_known()) && hook_tensorflow(on));
    return PyErr_Format(PyExc_ValueError, "no hook is named %s", name);
}

static PyObject *knows_tensorflow(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyBool_FromLong(tensorflow_is_known());
}

static PyObject *last_arrow_allocation(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyLong_FromLongLong(arrow_last_allocation());
}

static PyObject *set_arrow_floor(PyObject *Py_UNUSED(module), PyObject *size) {
    long long floor_bytes = PyLong_AsLongLong(size);
    if (PyErr_Occurred()) return NULL;
    arrow_set_floor(floor_bytes);
    Py_RETURN_NONE;
}

static PyObject *cancel_arrow(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int signal_number;
    if (!PyArg_ParseTuple(arguments, "i", &signal_number)) return NULL;
    return PyBool_FromLong(arrow_cancel(signal_number));
}

#define FASTCALL(function) (PyCFunction)(void (*)(void))function, METH_FASTCALL

static PyMethodDef functions[] = {
    {"publish", publish, METH_VARARGS, NULL},
    {"own_bytes", own_bytes, METH_NOARGS, NULL},
    {"start", start, METH_NOARGS, NULL},
    {"stop", stop, METH_NOARGS, NULL},
    {"pause_watchdog", pause_watchdog, METH_NOARGS, NULL},
    {"stream_events", events_stream, METH_VARARGS, NULL},
    {"set_origins", events_set_origins, METH_VARARGS, NULL},
    {"end_step", events_end_step, METH_NOARGS, NULL},
    {"take_events", events_take, METH_NOARGS, NULL},
    {"snapshot_with", snapshot_with, METH_O, NULL},
    {"snapshot_now", snapshot_now, METH_O, NULL},
    {"frame_locals", frame_locals, METH_O, NULL},
    {"wait", wait_for_wakeup, METH_VARARGS, NULL},
    {"wake", wake, METH_NOARGS, NULL},
    {"set_alarm", set_alarm, METH_VARARGS, NULL},
    {"forks_growth", forks_growth, METH_NOARGS, NULL},
    {"allow_forks", forks_allow, METH_O, NULL},
    {"record_to", record_to, METH_VARARGS, NULL},
    {"shielded", FASTCALL(call_shielded), NULL},
    {"call_if_refused", FASTCALL(call_if_refused), NULL},
    {"catching", FASTCALL(call_catching), NULL},
    {"call_after", FASTCALL(call_after), NULL},
    {"call_from", FASTCALL(call_from) | METH_KEYWORDS, NULL},
    {"close", FASTCALL(close_block), NULL},
    {"leave", FASTCALL(leave_block), NULL},
    {"list_caller", list_caller, METH_VARARGS, NULL},
    {"learn_array_maker", FASTCALL(learn_array_maker), NULL},
    {"exempt_method", FASTCALL(exempt_method), NULL},
    {"learn_reservation", learn_reservation, METH_VARARGS, NULL},
    {"allow_spilling", spilling_allow, METH_VARARGS, NULL},
    {"use_spilling", spilling_use, METH_NOARGS, NULL},
    {"uses_spilling", spilling_is_in_use, METH_NOARGS, NULL},
    {"spilled_bytes", spilling_own_disk_bytes, METH_NOARGS, NULL},
    {"know_allocator", spilling_know_allocator, METH_VARARGS, NULL},
    {"refuse_nth", refuse_nth, METH_O, NULL},
    {"listen", alert_listen, METH_O, NULL},
    {"trace_with", trace_with, METH_O, NULL},
    {"has_refused", tracer_has_refused, METH_NOARGS, NULL},
    {"hook", hook, METH_VARARGS, NULL},
    {"knows_tensorflow", knows_tensorflow, METH_NOARGS, NULL},
    {"last_arrow_allocation", last_arrow_allocation, METH_NOARGS, NULL},
    {"set_arrow_floor", set_arrow_floor, METH_O, NULL},
    {"cancel_arrow", cancel_arrow, METH_VARARGS, NULL},
    {"cancel_duckdb", cancel_duckdb, METH_VARARGS, NULL},
    {"know_polars", know_polars, METH_VARARGS, NULL},
    {"park_at_polars", park_at_polars, METH_VARARGS, NULL},
    {"cancel_polars", cancel_polars, METH_VARARGS, NULL},
    {"summarize_bytes", summarize_bytes, METH_VARARGS, NULL},
    {"summarize_range", summarize_range, METH_VARARGS, NULL},
    {"hash_words", hash_words, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

/* Runs before Python does in a forked child, which allocates before its own fork handlers run. */
static void forget_in_child(void) {
    forks_inherit();
    ledger_forget();
    watchdog_forget();
    events_forget();
    spilling_forget();
    gate_credit_bytes = UNLIMITED;
}

PyMODINIT_FUNC PyInit__core(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "memguard._core",
                                     .m_size = -1, .m_methods = functions};
    gate_init();
    callers_init();
    spilling_init();
    pthread_atfork(NULL, NULL, forget_in_child);
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &ScopeType)) Py_CLEAR(module);
    if (module && PyModule_AddIntConstant(module, "READS_STACKS", stack_is_readable))
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
