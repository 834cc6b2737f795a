/* Who is asking: walks the native stack, and looks each frame up in the list of known callers.
 *
 * A failure must be passed on by every frame between the allocator and the guarded block, so all of
 * them must be listed for it. A frame that is not listed, or that cannot be unwound, survives
 * nothing. Python fills the list from _guard/callers.json. Nothing here allocates.
 */
#include "core.h"

#include <fnmatch.h>
#include <link.h>
#include <unwind.h>

#define RULE_CAPACITY 128
#define SPARED_CAPACITY 32
#define ARRAY_ORIGIN_CAPACITY 4
#define ALL_KINDS (~0u)

typedef struct {
    uintptr_t start, end;
    const char *path;
    unsigned kinds;
} Library;

/* The lists only grow, and a count is raised last, so readers need no lock. */
static struct {
    char files[120];
    unsigned kinds;
} rules[RULE_CAPACITY];
static uintptr_t spared_functions[SPARED_CAPACITY];
static uintptr_t array_origins[ARRAY_ORIGIN_CAPACITY];
static atomic_int rule_count, spared_count, array_origin_count;
static Library interpreter, own_library;

static bool holds(const Library *library, uintptr_t address) {
    return address >= library->start && address < library->end;
}

static int note_library(struct dl_phdr_info *object, size_t Py_UNUSED(size), void *data) {
    Library *found = data;
    for (int index = 0; index < object->dlpi_phnum; index++) {
        const ElfW(Phdr) *header = &object->dlpi_phdr[index];
        uintptr_t start = object->dlpi_addr + header->p_vaddr;
        Library segment = {start, start + header->p_memsz, object->dlpi_name, 0};
        if (header->p_type == PT_LOAD && holds(&segment, found->start)) {
            *found = segment;
            return 1;
        }
    }
    return 0;
}

static Library library_at(uintptr_t address) {
    Library found = {address, address, NULL, 0};
    if (!dl_iterate_phdr(note_library, &found)) return found;
    for (int index = 0; index < rule_count; index++)
        if (!fnmatch(rules[index].files, found.path, 0)) found.kinds |= rules[index].kinds;
    return found;
}

void callers_init(void) {
    interpreter = library_at((uintptr_t)PyObject_Malloc);
    own_library = library_at((uintptr_t)callers_init);
    own_library.kinds = ALL_KINDS;
    callers_exempt((uintptr_t)PyUnicode_Append); /* a failed `text += part` unbinds `text` */
}

/* `files` is a shell pattern for libraries' paths, or NULL for the interpreter itself. */
bool callers_list(const char *files, unsigned kinds) {
    if (!files) return interpreter.kinds = kinds, true;
    if (rule_count == RULE_CAPACITY || strlen(files) >= sizeof rules->files) return false;
    strcpy(rules[rule_count].files, files);
    rules[rule_count].kinds = kinds;
    rule_count++;
    return true;
}

/* A function that survives a refusal, but whose data does not. */
bool callers_exempt(uintptr_t function) {
    if (spared_count == SPARED_CAPACITY) return false;
    spared_functions[spared_count] = function;
    spared_count++;
    return true;
}

/* NumPy's sorts ask for scratch space as if for an array, and some versions crash without it. */
bool callers_make_an_array(Callers callers) {
    for (int index = 0; index < array_origin_count; index++)
        if (array_origins[index] == callers.origin) return true;
    return false;
}

bool callers_add_array_origin(uintptr_t origin) {
    if (array_origin_count == ARRAY_ORIGIN_CAPACITY) return false;
    array_origins[array_origin_count] = origin;
    array_origin_count++;
    return true;
}

typedef struct {
    const Boundary *boundary;
    Kind wanted;
    unsigned kinds;
    bool has_arrived;
    int depth; /* in frames outside this library */
    uintptr_t path, origin;
    Boundary frame;
    Library library; /* the frame's; neighbouring frames often share it */
} Walk;

static _Unwind_Reason_Code step(struct _Unwind_Context *context, void *data) {
    Walk *walk = data;
    Boundary frame = {_Unwind_GetIP(context), _Unwind_GetCFA(context)};
    if (!frame.instruction) return _URC_END_OF_STACK;
    walk->frame = frame;
    walk->has_arrived = walk->boundary && !memcmp(walk->boundary, &frame, sizeof frame);
    if (walk->has_arrived) return _URC_END_OF_STACK;
    uintptr_t call = frame.instruction - 1;
    if (holds(&interpreter, call)) walk->library = interpreter;
    else if (holds(&own_library, call)) walk->library = own_library;
    else if (!holds(&walk->library, call)) walk->library = library_at(call);
    walk->kinds &= walk->library.kinds;
    walk->path = walk->path * 31 + call;
    if (!holds(&own_library, call) && walk->depth++ < 2)
        walk->origin = walk->origin * 31 + _Unwind_GetRegionStart(context);
    for (int index = 0; index < spared_count; index++)
        if (spared_functions[index] == _Unwind_GetRegionStart(context))
            walk->kinds &= KIND_CALLBACK;
    return walk->kinds & walk->wanted ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static Walk walk_stack(const Boundary *boundary, Kind wanted) {
    Walk walk = {.boundary = boundary, .wanted = wanted, .kinds = ALL_KINDS};
    _Unwind_Backtrace(step, &walk);
    return walk;
}

/* The innermost unlisted frame, which is usually libc's, at the start of the thread. */
Boundary callers_boundary(void) { return walk_stack(NULL, KIND_CALLBACK).frame; }

/* Without a boundary, the whole stack counts. The walk ends early once `wanted` is ruled out. */
Callers callers_within(const Boundary *boundary, Kind wanted) {
    Walk walk = walk_stack(boundary, wanted);
    Callers callers = {.path = walk.path, .origin = walk.origin};
    if (walk.kinds & wanted) {
        callers.kinds = boundary && !walk.has_arrived ? 0 : walk.kinds;
        return callers;
    }
    Site site;
    callers.checks_signals = wanted == KIND_CALLBACK && walk.library.path &&
                             find_sites(walk.library.path, "PyErr_CheckSignals", &site, 1);
    return callers;
}

typedef struct {
    const Boundary *boundary;
    bool is_found;
} ForeignSearch;

static _Unwind_Reason_Code find_foreign_call(struct _Unwind_Context *context, void *data) {
    ForeignSearch *search = data;
    Boundary frame = {_Unwind_GetIP(context), _Unwind_GetCFA(context)};
    if (!frame.instruction || !memcmp(search->boundary, &frame, sizeof frame))
        return _URC_END_OF_STACK;
    if (holds(&interpreter, frame.instruction - 1)) return _URC_NO_REASON;
    const char *path = library_at(frame.instruction - 1).path;
    search->is_found =
        path && (!fnmatch("*/libffi*.so*", path, 0) || !fnmatch("*/_cffi_backend*", path, 0));
    return search->is_found ? _URC_END_OF_STACK : _URC_NO_REASON;
}

/* ctypes and cffi print a callback's exception, and hand the library a made-up answer. */
bool callers_drop_errors(const Boundary *boundary) {
    ForeignSearch search = {boundary, false};
    _Unwind_Backtrace(find_foreign_call, &search);
    return search.is_found;
}

typedef struct {
    uintptr_t caller, relay, callee;
} Descent;

static _Unwind_Reason_Code note_callee(struct _Unwind_Context *context, void *data) {
    Descent *descent = data;
    uintptr_t function = _Unwind_GetRegionStart(context);
    if (function == descent->caller || function == descent->relay) {
        descent->caller = 0;
        return _URC_END_OF_STACK;
    }
    descent->callee = function;
    return _URC_NO_REASON;
}

/* The function on the stack that `caller` has called, itself or through `relay`; 0 if none. */
uintptr_t callers_callee(uintptr_t caller, uintptr_t relay) {
    Descent descent = {caller, relay, 0};
    _Unwind_Backtrace(note_callee, &descent);
    return descent.caller ? 0 : descent.callee;
}

typedef struct {
    CallPath path;
    uintptr_t relay;
} PathWalk;

static _Unwind_Reason_Code add_to_path(struct _Unwind_Context *context, void *data) {
    PathWalk *walk = data;
    CallPath *path = &walk->path;
    uintptr_t call = _Unwind_GetIP(context) - 1;
    if (holds(&own_library, call)) return path->depth ? _URC_END_OF_STACK : _URC_NO_REASON;
    bool is_relay = _Unwind_GetRegionStart(context) == walk->relay;
    bool is_python = holds(&interpreter, call);
    if ((is_relay && is_python) || path->depth == sizeof path->hashes / sizeof *path->hashes)
        return _URC_END_OF_STACK;
    path->hashes[path->depth] = (path->depth ? path->hashes[path->depth - 1] * 31 : 0) + call;
    path->outside_python |= (uint64_t)!is_python << path->depth++;
    return is_relay ? _URC_END_OF_STACK : _URC_NO_REASON;
}

/* The calls from the allocator outwards, up to the function `relay` if that is given. It is
   included if it is a library's, such as NumPy's dispatcher, which every call goes through. */
CallPath callers_path(uintptr_t relay) {
    PathWalk walk = {.relay = relay};
    _Unwind_Backtrace(add_to_path, &walk);
    return walk.path;
}
