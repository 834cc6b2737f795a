/* Finds the user's line in a thread's Python stack: from any thread, with or without the GIL.
 *
 * The interpreter's own functions allocate and need the GIL, and the stack may be half built, or be
 * changing, or belong to a thread that has ended. So no pointer is followed here. Each piece is
 * copied by the kernel, through /proc/self/mem, which answers a bad address with an error. A torn
 * read can give a wrong line or none, and nothing worse.
 */
#define Py_BUILD_CORE_MODULE
#include "core.h"

#include <fcntl.h>
#include <frameobject.h>
#include <opcode.h>
#include <stddef.h>
#include <unistd.h>

#if PY_VERSION_HEX < 0x03100000 && !defined(Py_GIL_DISABLED)
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe_structs.h>
#endif
#if PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_frame.h>
#endif

#if PY_VERSION_HEX < 0x030B0000
typedef PyFrameObject Frame;
#define CALLER_OF(frame) (frame).f_back
#define CODE_OF(frame) (frame).f_code
#define STEP_OF(frame) (frame).f_lasti
#else
typedef _PyInterpreterFrame Frame;
#define CALLER_OF(frame) (frame).previous
#if PY_VERSION_HEX < 0x030D0000
#define CODE_OF(frame) (frame).f_code
#define INSTRUCTION_OF(frame) (frame).prev_instr
#elif PY_VERSION_HEX < 0x030E0000
#define CODE_OF(frame) (frame).f_executable
#define INSTRUCTION_OF(frame) (frame).instr_ptr
#else
#define CODE_OF(frame) (void *)((frame).f_executable.bits & ~(uintptr_t)3)
#define INSTRUCTION_OF(frame) (frame).instr_ptr
#endif
#define STEP_OF(frame)                                                                            \
    (((intptr_t)INSTRUCTION_OF(frame) - (intptr_t)CODE_OF(frame) -                                \
      (intptr_t)offsetof(PyCodeObject, co_code_adaptive)) / 2)
#endif

#define DEEPEST_FRAME_COUNT 200
#define LONGEST_TABLE_BYTES (256 * KIB)
#define FIELD(address, type, name) ((const char *)(address) + offsetof(type, name))

const bool stack_is_readable = true;

/* All of this is used with the ledger locked. */
static int memory = -1;
static char origins[16 * KIB]; /* see _profile/origins.py */

void stack_set_origins(const char *text, size_t size_bytes) {
    memset(origins, 0, sizeof origins);
    while (size_bytes >= sizeof origins || (size_bytes && text[size_bytes - 1])) size_bytes--;
    memcpy(origins, text, size_bytes);
}

static bool copy(void *to, const void *from, size_t size_bytes) {
    return from && pread(memory, to, size_bytes, (off_t)(uintptr_t)from) == (ssize_t)size_bytes;
}

static char *put_utf8(char *at, Py_UCS4 letter) {
    if (letter < 0x80) return *at = letter < ' ' ? '?' : (char)letter, at + 1;
    int more_count = letter < 0x800 ? 1 : letter < 0x10000 ? 2 : 3;
    *at++ = (char)(0xFF80 >> more_count | letter >> 6 * more_count);
    while (more_count--) *at++ = (char)(0x80 | (letter >> 6 * more_count & 0x3F));
    return at;
}

static bool copy_path(char *path, const void *string) {
    static Py_UCS4 letters[PATH_BYTES];
    PyASCIIObject head;
    if (!copy(&head, string, sizeof head) || head.ob_base.ob_type != &PyUnicode_Type) return false;
    unsigned width = head.state.kind;
    size_t count = MIN((size_t)head.length, PATH_BYTES);
    size_t head_bytes = head.state.ascii ? sizeof head : sizeof(PyCompactUnicodeObject);
    if (!head.state.compact || (width != 1 && width != 2 && width != 4) ||
        !copy(letters, (const char *)string + head_bytes, count * width))
        return false;
    char *at = path;
    for (size_t index = 0; index < count && at < path + PATH_BYTES - 5; index++)
        at = put_utf8(at, PyUnicode_READ(width, letters, index));
    *at = '\0';
    return true;
}

static char origin_of(const char *path) {
    for (const char *rule = origins; *rule; rule += strlen(rule) + 1)
        if (rule[1] == '*' ? !!strstr(path, rule + 2) : !strncmp(path, rule + 1, strlen(rule + 1)))
            return *rule;
    return 'u';
}

/* The formats are described in CPython's Objects/lnotab_notes.txt and locations.md. */
static int line_at(const PyCodeObject *code, intptr_t step) {
    static unsigned char table[LONGEST_TABLE_BYTES];
    PyVarObject head;
    if (!copy(&head, code->co_linetable, sizeof head)) return 0;
    size_t size_bytes = MIN((size_t)head.ob_size, sizeof table);
    if (!copy(table, FIELD(code->co_linetable, PyBytesObject, ob_sval), size_bytes)) return 0;
    int64_t line = code->co_firstlineno;
    for (const unsigned char *at = table, *end = table + size_bytes; at < end;) {
#if PY_VERSION_HEX < 0x030B0000
        if (end - at < 2) break;
        step -= *at++ / 2;
        signed char change = (signed char)*at++;
        line += change == -128 ? 0 : change;
#else
        int form = *at >> 3 & 15, shift = 0;
        step -= (*at++ & 7) + 1;
        if (form >= 10 && form <= 12) line += form - 10;
        if (form == 13 || form == 14) {
            int64_t change = 0;
            for (bool has_more = true; has_more && at < end && shift < 32; shift += 6) {
                change |= (int64_t)(*at & 63) << shift;
                has_more = *at++ & 64;
            }
            line += change & 1 ? -(change >> 1) : change >> 1;
        }
        while (at < end && !(*at & 128)) at++;
#endif
        if (step < 0) return line > 0 && line < INT_MAX ? (int)line : 0;
    }
    return 0;
}

static const void *innermost_frame(const PyThreadState *state) {
    const void *frame = NULL;
#if PY_VERSION_HEX < 0x030B0000
    copy(&frame, FIELD(state, PyThreadState, frame), sizeof frame);
#elif PY_VERSION_HEX < 0x030D0000
    const void *native = NULL;
    if (copy(&native, FIELD(state, PyThreadState, cframe), sizeof native))
        copy(&frame, FIELD(native, _PyCFrame, current_frame), sizeof frame);
#else
    copy(&frame, FIELD(state, PyThreadState, current_frame), sizeof frame);
#endif
    return frame;
}

static void walk(const PyThreadState *state, Location *location) {
    static char path[PATH_BYTES];
    const void *address = innermost_frame(state), *path_string = NULL;
    Frame frame;
    PyCodeObject code;
    for (int depth = 0; depth < DEEPEST_FRAME_COUNT; depth++, address = CALLER_OF(frame)) {
        if (!copy(&frame, address, sizeof frame)) return;
        if (!copy(&code, CODE_OF(frame), sizeof code) || Py_TYPE((PyObject *)&code) != &PyCode_Type)
            continue;
        if (code.co_filename == path_string || !copy_path(path, code.co_filename)) continue;
        path_string = code.co_filename;
        char origin = origin_of(path);
        if (origin == 'l') strcpy(location->library_file, path);
        location->library_file_count += origin == 'l';
        if (origin != 'u' && (origin != 'g' || location->number)) continue;
        strcpy(location->file, path);
        location->number = line_at(&code, STEP_OF(frame));
        if (origin == 'u') return;
    }
}

/* Call it locked. The number is 0 if the thread is in no code of the user's. */
void stack_find(const PyThreadState *state, Location *location) {
    location->number = location->library_file_count = 0;
    location->file[0] = location->library_file[0] = 0;
    if (!state || (memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC)) < 0) return;
    walk(state, location);
    close(memory);
}

static Frame **running_frame(void) {
#if PY_VERSION_HEX < 0x030B0000
    return &PyThreadState_Get()->frame;
#elif PY_VERSION_HEX < 0x030D0000
    return &PyThreadState_Get()->cframe->current_frame;
#else
    return &PyThreadState_Get()->current_frame;
#endif
}

/* The frames between the caller's and this call are left out of the stack until it returns. */
static PyObject *call_as_callee_of(PyObject *caller, PyObject *const *arguments, size_t count,
                                   PyObject *names) {
    Frame **running = running_frame(), *hidden = *running, *frame = hidden;
#if PY_VERSION_HEX < 0x030B0000
    while (frame && (PyObject *)frame != caller) frame = CALLER_OF(*frame);
#else
    Frame *wanted = PyFrame_Check(caller) ? ((PyFrameObject *)caller)->f_frame : NULL;
    while (frame && frame != wanted) frame = CALLER_OF(*frame);
#endif
    if (frame) *running = frame;
    PyObject *result = PyObject_Vectorcall(arguments[0], arguments + 1, count - 1, names);
    *running = hidden;
    return result;
}

#else
const bool stack_is_readable = false;
void stack_set_origins(const char *Py_UNUSED(text), size_t Py_UNUSED(size_bytes)) {}
void stack_find(const PyThreadState *Py_UNUSED(state), Location *location) {
    *location = (Location){0};
}

static PyObject *call_as_callee_of(PyObject *Py_UNUSED(caller), PyObject *const *arguments,
                                   size_t count, PyObject *names) {
    return PyObject_Vectorcall(arguments[0], arguments + 1, count - 1, names);
}
#endif

/* In Python 3.15.1, the specialized `list.append` releases its item twice if the list cannot grow.
   So nothing may be refused to a thread that is in that instruction. */
bool stack_is_in_unsafe_append(void) {
#if PY_VERSION_HEX >= 0x030F0000 && defined(INSTRUCTION_OF)
    const PyThreadState *state = PyGILState_GetThisThreadState();
    const Frame *frame = state ? state->current_frame : NULL;
    return frame && INSTRUCTION_OF(*frame) && INSTRUCTION_OF(*frame)->op.code == CALL_LIST_APPEND;
#else
    return false;
#endif
}

PyObject *call_from(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count,
                    PyObject *names) {
    if (count < 2) return PyErr_Format(PyExc_TypeError, "a frame and a function are needed");
    return call_as_callee_of(arguments[0], arguments + 1, (size_t)count - 1, names);
}

/* Before 3.13, reading `f_locals` leaves a copy in the frame, which keeps deleted values alive. */
PyObject *frame_locals(PyObject *Py_UNUSED(module), PyObject *object) {
    if (!PyFrame_Check(object)) return PyErr_Format(PyExc_TypeError, "a frame is needed");
#if PY_VERSION_HEX < 0x030D0000
#if PY_VERSION_HEX < 0x030B0000
    Frame *frame = (Frame *)object;
    PyObject *names = frame->f_code->co_varnames, **values = frame->f_localsplus;
    PyObject *cells = PySequence_Concat(frame->f_code->co_cellvars, frame->f_code->co_freevars);
    if (!cells) return NULL;
    names = PySequence_Concat(names, cells);
    Py_DECREF(cells);
    if (!names) return NULL;
#else
    PyObject *names = Py_NewRef(((PyFrameObject *)object)->f_frame->f_code->co_localsplusnames);
#endif
    PyObject *found = PyDict_New();
#if PY_VERSION_HEX >= 0x030B0000 /* making the dict may have run a finalizer that ended the frame */
    PyObject **values = ((PyFrameObject *)object)->f_frame->localsplus;
#endif
    for (Py_ssize_t index = 0; found && index < PyTuple_GET_SIZE(names); index++) {
        PyObject *value = values[index];
        if (value && PyCell_Check(value)) value = PyCell_GET(value);
        if (value && PyDict_SetItem(found, PyTuple_GET_ITEM(names, index), value)) Py_CLEAR(found);
    }
    Py_DECREF(names);
    return found;
#else
    return PyObject_GetAttrString(object, "f_locals");
#endif
}
