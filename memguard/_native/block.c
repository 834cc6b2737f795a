/* The way out of a block, which nothing can cut short.
 *
 * An `__exit__` written in Python can get Ctrl-C before its first line has run. One written in C
 * cannot, and it calls the block's `_close` again until that has run to its end.
 */
#include "core.h"

#define CLOSE_TRY_COUNT 1000 /* a fault in `_close` itself must not hang the process */

static bool has_arguments(Py_ssize_t count, Py_ssize_t least_count) {
    if (count < least_count) PyErr_SetString(PyExc_TypeError, "too few arguments");
    return count >= least_count;
}

PyObject *call_shielded(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    if (!has_arguments(count, 1)) return NULL;
    gate_shield_depth++;
    PyObject *result = PyObject_Vectorcall(arguments[0], arguments + 1, (size_t)count - 1, NULL);
    gate_shield_depth--;
    return result;
}

/* In Python this would be one more frame, which a warning of the second function would name. */
PyObject *call_after(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    PyObject *first = has_arguments(count, 2) ? PyObject_CallNoArgs(arguments[0]) : NULL;
    Py_XDECREF(first);
    return first ? PyObject_Vectorcall(arguments[1], arguments + 2, (size_t)count - 2, NULL) : NULL;
}

static PyObject *take_error(void) {
    PyObject *kind, *error, *trace;
    PyErr_Fetch(&kind, &error, &trace);
    PyErr_NormalizeException(&kind, &error, &trace);
    if (trace) PyException_SetTraceback(error, trace);
    Py_XDECREF(kind);
    Py_XDECREF(trace);
    return error;
}

/* In Python, a signal's handler could raise before the `try` has begun. */
PyObject *call_catching(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (!has_arguments(count, 2)) return NULL;
    PyObject *result = call_shielded(module, arguments + 1, count - 1);
    if (result) return result;
    PyObject *error = take_error(), *handler = PyMethod_New(arguments[0], error);
    Py_DECREF(error);
    if (!handler) return NULL;
    gate_shield_depth++;
    result = PyObject_Vectorcall(handler, arguments + 2, (size_t)count - 2, NULL);
    gate_shield_depth--;
    Py_DECREF(handler);
    return result;
}

/* Returns what interrupted it, or None. Ctrl-C and its like outrank an ordinary exception. */
static PyObject *close_whole(PyObject *block) {
    PyObject *interruption = Py_NewRef(Py_None), *result = NULL;
    for (int turn = 0; !result && turn < CLOSE_TRY_COUNT; turn++) {
        if ((result = PyObject_CallMethod(block, "_close", NULL))) break;
        PyObject *error = take_error();
        bool outranks = PyErr_GivenExceptionMatches(interruption, PyExc_Exception) &&
                        !PyErr_GivenExceptionMatches(error, PyExc_Exception);
        if (interruption == Py_None || outranks) Py_SETREF(interruption, error);
        else Py_DECREF(error);
    }
    Py_XDECREF(result);
    return interruption;
}

/* Further arguments are ignored, so that it can serve as a weak reference's callback. */
PyObject *close_block(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    if (!has_arguments(count, 1)) return NULL;
    gate_shield_depth++;
    PyObject *interruption = close_whole(arguments[0]);
    gate_shield_depth--;
    return interruption;
}

PyObject *leave_block(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    if (!has_arguments(count, 4)) return NULL;
    gate_shield_depth++;
    PyObject *interruption = close_whole(arguments[0]);
    PyObject *result = PyObject_CallMethod(arguments[0], "_conclude", "OOO", arguments[2],
                                           arguments[3], interruption);
    gate_shield_depth--;
    Py_DECREF(interruption);
    return result;
}
