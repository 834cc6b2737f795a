/* The gate refuses a request for memory that cannot fit, before any of it is touched.
 *
 * Polling cannot do that: one `[0] * 10**9` is over before anyone can be told. The usual ways to
 * refuse fail too. An rlimit or a preloaded malloc refuses every caller, and Rust aborts on a
 * failed allocation; an rlimit also counts the stacks of idle threads. Blocking the caller keeps
 * its memory and can hang the process. So the hook_*.c files put the gate only in front of callers
 * that turn a null pointer into an exception, and only while a guard is open.
 *
 * Each request is taken off a credit, which is never more than the room below the lowest line.
 * Frees are not counted, so the credit runs out early. Only then does the gate measure, and before
 * it refuses it has the allocators return what they hold and measures again.
 *
 * Only the thread and asyncio task that entered a guard are refused. Small objects are refused
 * last, half a margin past the line, so that the ordinary trip gets there first. Each such refusal
 * leaves some slack, since raising an error takes memory as well.
 *
 * What can still go wrong: an extension that ignores a failed PyMem_Malloc would crash, as it
 * would on a full machine; and a large block that would never have been touched is refused too.
 */
#include "core.h"

#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>

#define LEAST_CREDIT_BYTES (128 * KIB) /* a measurement takes about 10 us */
#define MOST_CREDIT_BYTES (64 * MIB)
#define SMALL_BELOW_BYTES (256 * KIB)
#define IMPORT_REFUSED_FROM_BYTES (32 * MIB)
#define SLACK_STEP_BYTES MIB
#define MOST_SLACK_BYTES (6 * MIB)
#define REFUSALS_IN_A_ROW 64

_Atomic int64_t gate_credit_bytes = NO_LINE;
_Thread_local int gate_shield_depth;
void (*gate_trim_pool)(void);
pthread_t gate_pool_client;

static void (*tcmalloc_release)(void);
static int (*jemalloc_control)(const char *, void *, size_t *, void *, size_t);
static int (*glibc_trim)(size_t);
static atomic_bool is_arena_refused;
static pthread_t arena_refused_thread;
static PyObject *name_key;

void gate_init(void) {
    name_key = PyUnicode_InternFromString("__name__");
    tcmalloc_release = dlsym(RTLD_DEFAULT, "MallocExtension_ReleaseFreeMemory");
    jemalloc_control = dlsym(RTLD_DEFAULT, "mallctl");
    glibc_trim = dlsym(RTLD_DEFAULT, "malloc_trim");
}

static void trim(void) {
    if (tcmalloc_release) tcmalloc_release();
    else if (jemalloc_control) jemalloc_control("arena.4096.purge", NULL, NULL, NULL, 0);
    else if (glibc_trim) glibc_trim(0);
    void (*trim_pool)(void) = gate_trim_pool;
    if (trim_pool) trim_pool();
}

/* glibc moves a large block by remapping it. The others copy, so both exist for a moment. */
int64_t gate_realloc_cost(void *block, size_t size_bytes) {
    int64_t new_bytes = (int64_t)MIN(size_bytes, (size_t)NO_LINE);
    int64_t old_bytes = block ? (int64_t)malloc_usable_size(block) : 0;
    if (new_bytes <= old_bytes) return 0;
    bool is_copied = tcmalloc_release || jemalloc_control;
    return MAX(new_bytes - old_bytes, is_copied ? old_bytes : 0);
}

/* A running coroutine links a part of itself into its thread's chain of handled exceptions. */
static bool is_task_running(const Slot *slot) {
    if (!slot->task_start) return true;
    for (_PyErr_StackItem *item = slot->thread_state->exc_info; item; item = item->previous_item)
        if ((const char *)item >= slot->task_start && (const char *)item < slot->task_end)
            return true;
    return false;
}

static bool is_callers(const Slot *slot, RequestKind kind) {
    if (!slot->is_open || !slot->is_gated) return false;
    if (pthread_equal(slot->thread, pthread_self())) return is_task_running(slot);
    return kind == REQUEST_FOR_POOL && !PyGILState_GetThisThreadState() &&
           pthread_equal(slot->thread, gate_pool_client);
}

/* The caller's guard with the lowest line; of equals, the innermost. */
static Slot *callers_slot(RequestKind kind) {
    Slot *lowest = NULL;
    for (Slot *slot = ledger.slots; slot < ledger.slots + ledger.slot_end; slot++) {
        if (!is_callers(slot, kind)) continue;
        if (!lowest || slot_line(slot) < slot_line(lowest) ||
            (slot_line(slot) == slot_line(lowest) && slot->serial > lowest->serial))
            lowest = slot;
    }
    return lowest;
}

/* An error raised in these would skip a guard's __exit__, and leave it open. The lookup allocates
   nothing. */
static bool is_at_an_edge(void) {
    PyObject *globals = PyGILState_Check() ? PyEval_GetGlobals() : NULL;
    PyObject *name = globals ? PyDict_GetItem(globals, name_key) : NULL;
    if (!name || !PyUnicode_CheckExact(name) || !PyUnicode_IS_COMPACT_ASCII(name)) return false;
    const char *text = PyUnicode_DATA(name);
    return !strcmp(text, "contextlib") || !strcmp(text, "memguard._guard.guard") ||
           !strcmp(text, "memguard._guard.delivery") || !strcmp(text, "memguard._resize.attempts");
}

static bool is_small(int64_t cost_bytes, RequestKind kind) {
    return kind == REQUEST_ARENA || cost_bytes < SMALL_BELOW_BYTES;
}

/* The room that would be left below the slot's line; negative if the request does not fit. */
static int64_t room_after(const Slot *slot, int64_t used_bytes, int64_t cost_bytes,
                          RequestKind kind) {
    int64_t line_bytes = slot_line(slot);
    /* A library that fails halfway through its import is broken for good. */
    if (gate_shield_depth && cost_bytes < IMPORT_REFUSED_FROM_BYTES)
        line_bytes = ledger.system_line_bytes;
    int64_t room_bytes = line_bytes - used_bytes - cost_bytes;
    if (is_small(cost_bytes, kind)) return room_bytes + slot->margin_bytes / 2 + slot->slack_bytes;
    return room_bytes < 0 ? room_bytes : room_bytes - untouched_bytes(room_bytes);
}

static void note_refusal(Slot *slot, int64_t used_bytes, int64_t cost_bytes, RequestKind kind) {
    if (!slot->refused_bytes) {
        slot->refused_bytes = MAX(cost_bytes, 1);
        slot->used_at_refusal_bytes = used_bytes;
        supervisor_wake();
    }
    if (is_small(cost_bytes, kind))
        slot->slack_bytes = MIN(slot->slack_bytes + SLACK_STEP_BYTES, MOST_SLACK_BYTES);
}

static void renew_credit(int64_t used_bytes) {
    int64_t room_bytes = NO_LINE;
    for (Slot *slot = ledger.slots; slot < ledger.slots + ledger.slot_end; slot++)
        if (slot->is_open && slot->is_gated)
            room_bytes = MIN(room_bytes, slot_line(slot) - used_bytes);
    if (room_bytes > 0) room_bytes -= untouched_bytes(room_bytes - MOST_CREDIT_BYTES);
    gate_credit_bytes = MIN(MAX(room_bytes, LEAST_CREDIT_BYTES), MOST_CREDIT_BYTES);
}

bool gate_decide(int64_t cost_bytes, RequestKind kind) {
    int saved_errno = errno;
    ledger_lock();
    if (cost_bytes >= MOST_CREDIT_BYTES) ledger_recheck_others();
    int64_t used_bytes = ledger_measure();
    Slot *slot = kind == REQUEST_UNREFUSABLE ? NULL : callers_slot(kind);
    if (slot && room_after(slot, used_bytes, cost_bytes, kind) < 0 &&
        slot->slack_bytes < MOST_SLACK_BYTES) {
        ledger_unlock();
        trim();
        ledger_lock();
        ledger_recheck_others();
        used_bytes = ledger_measure();
        slot = callers_slot(kind);
    }
    bool is_admitted = !slot || room_after(slot, used_bytes, cost_bytes, kind) >= 0 ||
                       (is_small(cost_bytes, kind) && is_at_an_edge());
    if (is_admitted) {
        ledger.claimed_bytes = used_bytes + cost_bytes;
        renew_credit(used_bytes + cost_bytes);
    } else {
        note_refusal(slot, used_bytes, cost_bytes, kind);
        gate_credit_bytes = 0;
    }
    if (kind == REQUEST_ARENA) {
        arena_refused_thread = pthread_self();
        is_arena_refused = !is_admitted;
    }
    ledger_unlock();
    errno = is_admitted ? saved_errno : ENOMEM;
    return is_admitted;
}

/* pymalloc follows a refused arena with a raw request for the one object, and that must fail too.
   Now and then one is let through: CPython retries forever while it unwinds. */
bool gate_refuses_small_object(int64_t cost_bytes) {
    static unsigned refusal_count;
    if (!atomic_load_explicit(&is_arena_refused, memory_order_relaxed) ||
        !pthread_equal(arena_refused_thread, pthread_self())) {
        gate_admits((size_t)cost_bytes, REQUEST_UNREFUSABLE);
        return false;
    }
    is_arena_refused = false;
    return ++refusal_count % REFUSALS_IN_A_ROW != 0;
}

/* For hooks that are put in only after a trip: is this the guard's thread, or a library's own? */
bool gate_is_stopping_this_thread(void) {
    if (!PyGILState_GetThisThreadState()) return true;
    ledger_lock();
    bool is_guarded = callers_slot(REQUEST_BLOCK) != NULL;
    ledger_unlock();
    return is_guarded;
}
