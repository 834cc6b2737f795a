/* Stand-ins for the gate's usual decision, which try out what callers do. */
#include "core.h"

bool (*_Atomic gate_override)(Kind kind);

static void override_gate(bool (*decide)(Kind)) {
    gate_override = decide;
    gate_credit_bytes = 0;
}

static long failing_number;
static atomic_long refusable_count;

static bool admits_all_but_nth(Kind kind) {
    ledger_lock();
    Scope *scope = kind ? gate_callers_scope(kind) : NULL;
    bool is_refused = scope && gate_shield_depth <= scope->shield_depth &&
                      gate_callers_survive(scope, kind) && ++refusable_count == failing_number;
    if (is_refused && (scope = gate_callers_scope(kind))) {
        scope->refused_bytes = 1;
        tracer_note_refusal(scope);
    }
    ledger_unlock();
    gate_credit_bytes = 0;
    return !is_refused;
}

PyObject *refuse_nth(PyObject *Py_UNUSED(module), PyObject *number) {
    override_gate(NULL);
    failing_number = PyLong_AsLong(number);
    if (PyErr_Occurred()) return NULL;
    PyObject *count = PyLong_FromLong(atomic_exchange(&refusable_count, 0));
    if (failing_number) override_gate(admits_all_but_nth);
    return count;
}

static pthread_t observed_thread;
static uintptr_t relay, requester, array_origin;
static CallPath block_path;

static bool admits_and_records(Kind kind) {
    gate_credit_bytes = 0;
    if (!pthread_equal(observed_thread, pthread_self())) return true;
    requester = callers_callee((uintptr_t)exempt_method, relay);
    if (kind == KIND_ARRAY) array_origin = callers_within(NULL, kind).origin;
    if (kind & (KIND_OBJECT | KIND_ARRAY | KIND_TENSOR | KIND_POOL))
        block_path = callers_path(relay);
    return true;
}

typedef bool (*Decision)(Kind);

/* Watch this thread's allocations, until the result is passed to `override_gate`. */
static Decision start_probe(uintptr_t relaying_function) {
    Decision before = gate_override;
    observed_thread = pthread_self();
    relay = relaying_function;
    requester = array_origin = block_path.depth = 0;
    override_gate(admits_and_records);
    return before;
}

PyObject *learn_array_maker(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                           Py_ssize_t count) {
    if (!count) Py_RETURN_FALSE;
    Decision before = start_probe(0);
    PyObject *array = PyObject_Vectorcall(arguments[0], arguments + 1, (size_t)count - 1, NULL);
    override_gate(before);
    Py_XDECREF(array);
    return array ? PyBool_FromLong(array_origin && callers_add_array_origin(array_origin)) : NULL;
}

PyObject *learn_reservation(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *function, *positional, *named;
    int is_users_only;
    if (!PyArg_ParseTuple(arguments, "OO!O!p", &function, &PyTuple_Type, &positional, &PyDict_Type,
                          &named, &is_users_only))
        return NULL;
    /* The interpreter has other ways to a function than this one, so the path stops short of it. */
    uintptr_t call = (uintptr_t)PyVectorcall_Function(function);
    Decision before = start_probe(call ? call : (uintptr_t)Py_TYPE(function)->tp_call);
    PyObject *result = PyObject_Call(function, positional, named);
    override_gate(before);
    Py_XDECREF(result);
    return result ? PyBool_FromLong(reservations_add(&block_path, is_users_only)) : NULL;
}

/* A builtin method's own address will not do: it may only jump to the one that does the work. */
PyObject *exempt_method(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    PyObject *method = count ? arguments[0] : Py_None;
    vectorcallfunc call = PyVectorcall_Function(method);
    if (!call && !PyIter_Check(method)) Py_RETURN_FALSE;
    Decision before = start_probe((uintptr_t)call);
    PyObject *result = call ? call(method, arguments + 1, (size_t)count - 1, NULL)
                            : Py_TYPE(method)->tp_iternext(method);
    override_gate(before);
    Py_XDECREF(result);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(requester && callers_exempt(requester));
}
