/* A library that memguard has never seen, with the faults that real ones have. */
#include <Python.h>
#include <link.h>
#include <sys/mman.h>

/* Does not check for a failed allocation. */
static PyObject *fill(PyObject *module, PyObject *size) {
    PyObject *result = PyBytes_FromStringAndSize(NULL, PyLong_AsSsize_t(size));
    memset(PyBytes_AS_STRING(result), 1, PyLong_AsSize_t(size));
    return result;
}

/* Asks for much, and touches little. */
static PyObject *reserve(PyObject *module, PyObject *size) {
    char *block = PyMem_Malloc(PyLong_AsSize_t(size));
    block[0] = 1;
    PyMem_Free(block);
    Py_RETURN_NONE;
}

/* Does not check for an exception, which `str` raises on Ctrl-C and a callback at any time. */
static PyObject *describe(PyObject *module, PyObject *arguments) {
    PyObject *make, *texts = PyList_New(0);
    int count;
    PyArg_ParseTuple(arguments, "Oi", &make, &count);
    while (count--) {
        PyObject *value = PyObject_CallNoArgs(make), *text = PyObject_Repr(value);
        if (!value || !text) abort();
        PyList_Append(texts, text);
        Py_DECREF(value);
        Py_DECREF(text);
    }
    return texts;
}

/* Passes a callback's exception on. */
static PyObject *call(PyObject *module, PyObject *function) {
    PyObject *result = PyObject_CallNoArgs(function);
    Py_XDECREF(result);
    return result ? Py_NewRef(Py_None) : NULL;
}

/* Does not expect a file to fail. */
static PyObject *save(PyObject *module, PyObject *arguments) {
    PyObject *file;
    int count;
    PyArg_ParseTuple(arguments, "Oi", &file, &count);
    while (count--)
        if (!PyObject_CallMethod(file, "write", "y", "a row")) abort();
    Py_RETURN_NONE;
}

/* For ctypes and cffi, whose callbacks have no way to fail. */
long add_up(long (*next)(void), long count) {
    long sum = 0;
    while (count--) sum += next();
    return sum;
}

/* A profiler that hooks a library's calls of `realloc`, and chains to the hook that it finds. */
static void *(*chained)(void *, size_t);
static void *profiled(void *block, size_t size) { return chained(block, size); }

static PyObject *profile(PyObject *module, PyObject *address) {
    void **site = PyLong_AsVoidPtr(address);
    mprotect((void *)((uintptr_t)site & ~(uintptr_t)4095), 1, PROT_READ | PROT_WRITE);
    chained = *site;
    *site = profiled;
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"fill", fill, METH_O},       {"reserve", reserve, METH_O}, {"call", call, METH_O},
    {"profile", profile, METH_O}, {"describe", describe, METH_VARARGS},
    {"save", save, METH_VARARGS}, {NULL},
};

PyMODINIT_FUNC PyInit_careless(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "careless", NULL, -1, functions};
    return PyModule_Create(&definition);
}
