/* The gate refuses a request for memory that cannot fit, before any of it is touched.
 *
 * Polling cannot do that: one `[0] * 10**9` is over before anyone can be told. The usual ways to
 * refuse fail too. An rlimit or a preloaded malloc refuses every caller, and many crash on a null
 * pointer; an rlimit also counts the stacks of idle threads. Blocking the caller keeps its memory
 * and can hang the process. So the hook_*.c files put the gate in front of a few allocators while a
 * guard is open, and it refuses only when every native caller on the stack is known to survive that
 * kind of request (callers.c). Any other request goes through, and the block is stopped afterwards.
 * The one exception is a request that the kernel would answer by killing the process.
 *
 * Each request is taken off a credit, which is never more than the room below the lowest threshold.
 * Frees are not counted, so the credit runs out early. Only then does the gate measure, and before
 * it acts it has the allocators return what they hold and measures again. A request that malloc
 * would serve from pages that it holds is let through without that, as it adds nothing to the use.
 *
 * A refusal is the last resort, since a MemoryError can arise in the middle of any operation and
 * `except Exception` swallows it. The first request past the threshold only alerts the thread,
 * which then stops where Ctrl-C would stop it. Requests are refused once they would go a few MiB
 * further with the alert unanswered: that is one large request, or a loop inside native code.
 * Each answer grants those few MiB anew, which leaves room to raise the error and to clean up.
 *
 * A request that may never be touched is granted instead, where that is known (reservations.c).
 * What can still go wrong: any other such block is refused, and so is each where spilling fails.
 */
#include "core.h"

#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <unistd.h>

#define LEAST_CREDIT_BYTES (128 * KIB) /* a measurement takes about 10 us */
#define MOST_CREDIT_BYTES (64 * MIB)
#define LEAST_GRACE_BYTES (2 * MIB) /* two of pymalloc's arenas */
#define SHIELDED_REFUSED_FROM_BYTES (32 * MIB)
#define MOST_OTHER_TASKS_ALERTS 64 /* the poller needs the GIL many times for one verdict */
#define RECENT_PATH_COUNT 6
#define SMALL_KINDS (KIND_ARENA | KIND_SMALL_OBJECT)
#define MALLOC_KINDS (KIND_OBJECT | KIND_ARRAY)
#define MOST_REUSED_BYTES (32 * MIB) /* glibc maps each larger block anew */
#define GIL_HANDOVER_US 6000         /* a thread that waits for the GIL asks for it after 5 ms */

_Atomic int64_t gate_credit_bytes = UNLIMITED;
_Thread_local int gate_shield_depth; /* inside a guard's own code, or a library's import */
_Thread_local int gate_hook_depth;   /* inside a hook, which has asked the gate already */
void (*gate_trim_pool)(void);

static void (*tcmalloc_release)(void);
static int (*jemalloc_control)(const char *, void *, size_t *, void *, size_t);
static int (*glibc_trim)(size_t);

/* A library's own threads do not say whom they work for. They are taken to work for a guard's
   thread only while no other Python thread has been seen to use that library. */
static enum { NO_CLIENT, ONE_CLIENT, SEVERAL_CLIENTS } pool_clients;
static pthread_t pool_client;

void gate_init(void) {
    tcmalloc_release = dlsym(RTLD_DEFAULT, "MallocExtension_ReleaseFreeMemory");
    jemalloc_control = dlsym(RTLD_DEFAULT, "mallctl");
    glibc_trim = dlsym(RTLD_DEFAULT, "malloc_trim");
}

void gate_note_pool_client(void) {
    if (pool_clients == NO_CLIENT) {
        pool_client = pthread_self();
        pool_clients = ONE_CLIENT;
    } else if (!pthread_equal(pool_client, pthread_self())) {
        pool_clients = SEVERAL_CLIENTS;
    }
}

void gate_forget_pool_client(void) { pool_clients = NO_CLIENT; }

static void trim(void) {
    if (tcmalloc_release) tcmalloc_release();
    else if (jemalloc_control) jemalloc_control("arena.4096.purge", NULL, NULL, NULL, 0);
    else if (glibc_trim) glibc_trim(0);
    void (*trim_pool)(void) = gate_trim_pool;
    if (trim_pool) trim_pool();
}

/* glibc moves a large block by remapping it. The others copy, so both exist for a moment. */
int64_t gate_realloc_cost(void *block, size_t size_bytes) {
    int64_t new_bytes = (int64_t)MIN(size_bytes, (size_t)UNLIMITED);
    int64_t old_bytes = block ? (int64_t)malloc_usable_size(block) : 0;
    if (new_bytes <= old_bytes) return 0;
    bool is_copied = tcmalloc_release || jemalloc_control;
    return MAX(new_bytes - old_bytes, is_copied ? old_bytes : 0);
}

/* asyncio cannot be asked from inside an allocator. But while a coroutine runs, its thread's chain
   of handled exceptions has an item that lies inside the coroutine's object. */
static bool is_task_running(const Slot *slot, const PyThreadState *state) {
    if (!slot->task_start) return true;
    for (_PyErr_StackItem *item = state->exc_info; item; item = item->previous_item)
        if ((const char *)item >= slot->task_start && (const char *)item < slot->task_end)
            return true;
    return false;
}

/* The gated guard with the lowest threshold among those that the calling code runs in. Call it
   locked. */
Slot *gate_callers_slot(Kind kind) {
    PyThreadState *state = PyGILState_GetThisThreadState();
    if (!state && (kind != KIND_POOL || pool_clients != ONE_CLIENT)) return NULL;
    pthread_t thread = state ? pthread_self() : pool_client;
    Slot *lowest = NULL;
    for EACH_SLOT(slot) {
        if (!slot->is_gated || !pthread_equal(slot->thread, thread)) continue;
        if (state && !is_task_running(slot, state)) continue;
        if (!lowest || slot_threshold(slot) < slot_threshold(lowest)) lowest = slot;
    }
    return lowest;
}

/* Whether the use passes `limit_bytes` once this request is touched. For a large request, blocks
   that were granted earlier and are still untouched count too. */
static bool passes(int64_t limit_bytes, int64_t used_bytes, int64_t cost_bytes, Kind kind) {
    int64_t room_bytes = limit_bytes - used_bytes - cost_bytes;
    bool is_large = cost_bytes >= LARGE_FROM_BYTES && kind != KIND_ARENA;
    return room_bytes < 0 || (is_large && untouched_bytes(room_bytes) > room_bytes);
}

/* The caller's slot, if the request would take it past its threshold. */
static Slot *overrun_slot(int64_t used_bytes, int64_t cost_bytes, Kind kind) {
    Slot *slot = gate_callers_slot(kind);
    if (!slot || !passes(slot_threshold(slot), used_bytes, cost_bytes, kind)) return NULL;
    /* A library that fails halfway through its import is broken for good. */
    bool is_spared = gate_shield_depth > slot->shield_depth &&
                     cost_bytes < SHIELDED_REFUSED_FROM_BYTES &&
                     used_bytes + cost_bytes < ledger.fatal_bytes;
    return is_spared ? NULL : slot;
}

/* The grace is the few MiB that an alerted thread may take before it answers. */
static bool is_past_grace(const Slot *slot, int64_t used_bytes, int64_t cost_bytes, Kind kind) {
    int64_t start_bytes = slot->alerted_at_bytes ? slot->alerted_at_bytes : used_bytes;
    int64_t grace_bytes = MAX(slot->margin_bytes * 2 / 3, LEAST_GRACE_BYTES);
    return passes(MAX(start_bytes, slot_threshold(slot)) + grace_bytes, used_bytes, cost_bytes,
                  kind);
}

static void renew_credit(int64_t used_bytes) {
    int64_t room_bytes = UNLIMITED;
    for EACH_SLOT(slot)
        if (slot->is_gated) room_bytes = MIN(room_bytes, slot_threshold(slot) - used_bytes);
    if (room_bytes > 0) room_bytes -= untouched_bytes(room_bytes - MOST_CREDIT_BYTES);
    gate_credit_bytes = MIN(MAX(room_bytes, LEAST_CREDIT_BYTES), MOST_CREDIT_BYTES);
}

/* Only the main thread can be made to stop at once. Another is reached by the poller, so it waits
   until that has asked for the GIL, and then hands the GIL over at its next chance. */
static void alert(void) {
    poller_wake();
    watchdog_wake();
    if (!alert_main_thread() && PyGILState_Check()) usleep(GIL_HANDOVER_US);
}

/* Whether to alert this thread for a guard that one of its other tasks holds, as around `gather`.
   A busy event loop lets go of the GIL often and briefly, so the poller neither gets it nor, since
   each release restarts its wait, ever asks for it. Call it locked. */
static bool counts_alert_for_other_task(int64_t needed_bytes) {
    PyThreadState *state = PyGILState_GetThisThreadState();
    bool is_due = false;
    for EACH_SLOT(slot) {
        if (!state || !slot->is_gated || !pthread_equal(slot->thread, pthread_self())) continue;
        if (needed_bytes < slot_threshold(slot) || gate_shield_depth > slot->shield_depth) continue;
        if (is_task_running(slot, state)) continue;
        if (slot->other_tasks_alert_count == MOST_OTHER_TASKS_ALERTS) continue;
        slot->other_tasks_alert_count++;
        is_due = true;
    }
    return is_due;
}

/* A small request is worth refusing only in a loop, which is also where its failure has been tried.
   CPython itself forgets to check some that it makes once, as in `locals()`. */
static bool is_repeated(uintptr_t path) {
    static _Thread_local uintptr_t recent_paths[RECENT_PATH_COUNT];
    static _Thread_local unsigned next;
    bool is_recent = false;
    for (int index = 0; index < RECENT_PATH_COUNT; index++)
        is_recent |= recent_paths[index] == path;
    recent_paths[next++ % RECENT_PATH_COUNT] = path;
    return is_recent;
}

/* Whether this request of the slot's may be refused. Call it locked. Finding the callers takes the
   loader's lock, so the ledger's is let go meanwhile, and the slot may close. */
bool gate_callers_survive(const Slot *slot, Kind kind) {
    /* Code that has let go of the GIL cannot set an error, and some of it tries to. */
    if (kind & (KIND_OBJECT | KIND_SMALL_OBJECT | KIND_RESIZE) && !PyGILState_Check()) return false;
    Boundary boundary = slot->boundary;
    bool is_own_thread = pthread_equal(slot->thread, pthread_self());
    ledger_unlock();
    Callers callers = callers_within(is_own_thread ? &boundary : NULL, kind);
    ledger_lock();
    if (!(callers.kinds & kind)) return false;
    if (kind == KIND_ARRAY) return callers_make_an_array(callers);
    return !(kind & SMALL_KINDS) || is_repeated(callers.path);
}

static int64_t use_after_trim(void) {
    ledger_unlock();
    trim();
    ledger_lock();
    ledger_recheck_others();
    return ledger_measure();
}

/* What a request would add to the use, found by making it and freeing it untouched. Call it locked.
   Otherwise a loop of temporaries would have its pages trimmed and faulted in on every turn. */
static int64_t fresh_bytes(int64_t cost_bytes, Kind kind) {
    if (!(kind & MALLOC_KINDS) || cost_bytes < LARGE_FROM_BYTES || cost_bytes > MOST_REUSED_BYTES)
        return cost_bytes;
    ledger_unlock(); /* a profiler's hook on malloc may wait for a thread that is in the gate */
    char *block = malloc((size_t)cost_bytes);
    ledger_lock();
    int64_t missing_bytes = block ? absent_bytes(block, (size_t)cost_bytes) : cost_bytes;
    ledger_unlock();
    free(block);
    ledger_lock();
    return missing_bytes;
}

/* Reservations that do not fit are left to containment, if the disk could hold them. Returns what
   the request still costs. Call it locked. */
static int64_t cost_beside_reservations(const Slot *slot, int64_t used_bytes, int64_t cost_bytes) {
    bool fits_alone = used_bytes + cost_bytes < slot_threshold(slot);
    int64_t earlier_bytes = untouched_reserved_bytes();
    ledger_unlock();
    bool is_reserving = is_reservation();
    bool is_covered = (is_reserving || (fits_alone && earlier_bytes)) &&
                      spilling_cover(earlier_bytes + cost_bytes);
    ledger_lock();
    if (is_covered) untouched_drop_reserved();
    return is_covered && is_reserving ? 0 : cost_bytes;
}

/* The decision for a request that the credit does not cover. The ledger is unlocked on the way, and
   a slot may close meanwhile, so it is looked up again after each such step. */
static bool admits_measured(int64_t cost_bytes, Kind kind) {
    ledger_lock();
    if (cost_bytes >= MOST_CREDIT_BYTES) ledger_recheck_others();
    int64_t used_bytes = ledger_measure();
    Slot *slot = overrun_slot(used_bytes, cost_bytes, kind);
    if (slot && used_bytes < slot_threshold(slot) && used_bytes + cost_bytes < ledger.fatal_bytes) {
        int64_t added_bytes = fresh_bytes(cost_bytes, kind);
        /* A large request is still judged as one, so that untouched blocks count. */
        added_bytes = MAX(added_bytes, MIN(cost_bytes, LARGE_FROM_BYTES));
        if (!(slot = overrun_slot(used_bytes, added_bytes, kind))) cost_bytes = added_bytes;
    }
    if (slot && used_bytes < slot_threshold(slot) && cost_bytes >= TRACKED_FROM_BYTES) {
        cost_bytes = cost_beside_reservations(slot, used_bytes, cost_bytes);
        slot = overrun_slot(used_bytes, cost_bytes, kind);
    }
    bool is_news = false, is_refused = false;
    if (slot) {
        /* It is admitted with an alert, unless it is past the grace and may be refused. */
        bool is_crossing = !slot->alerted_at_bytes && used_bytes < slot_threshold(slot) + MIB;
        /* Another thread may have used up the grace. Unmeasured requests took the last credit. */
        slot->asked_bytes += MIN(MAX(cost_bytes, LEAST_CREDIT_BYTES), MOST_CREDIT_BYTES);
        bool has_asked = slot->asked_bytes > MIB || used_bytes + cost_bytes > ledger.fatal_bytes;
        bool is_due = kind && has_asked && is_past_grace(slot, used_bytes, cost_bytes, kind);
        bool survives = (is_due || kind & SMALL_KINDS) && gate_callers_survive(slot, kind);
        bool may_refuse = is_due && (survives || used_bytes + cost_bytes > ledger.fatal_bytes);
        /* A trim is slow, so it is not repeated for a caller that cannot be stopped. */
        if (is_crossing || may_refuse) used_bytes = use_after_trim();
        if ((slot = overrun_slot(used_bytes, cost_bytes, kind))) {
            is_news = !slot->alerted_at_bytes;
            is_refused = may_refuse && is_past_grace(slot, used_bytes, cost_bytes, kind);
            if (is_news || is_refused) slot->alerted_at_bytes = used_bytes;
        }
    } else {
        is_news = counts_alert_for_other_task(used_bytes + cost_bytes);
    }
    if (is_refused && !slot->refusal_count) {
        slot->refused_bytes = cost_bytes;
        slot->used_at_refusal_bytes = used_bytes;
    }
    if (is_refused) tracer_note_refusal(slot);
    if (!is_refused) ledger.claimed_bytes = ledger.own_bytes + cost_bytes;
    renew_credit(used_bytes + (is_refused ? 0 : cost_bytes));
    ledger_unlock();
    if (is_news || is_refused) alert();
    return !is_refused;
}

bool gate_decide(int64_t cost_bytes, Kind kind) {
    if (gate_hook_depth) return true;
    int saved_errno = errno;
    bool (*rehearsal)(Kind) = gate_rehearsal;
    bool is_admitted = rehearsal ? rehearsal(kind) : admits_measured(cost_bytes, kind);
    errno = is_admitted ? saved_errno : ENOMEM;
    return is_admitted;
}

/* For hooks that are put in only after a trip: is this the guard's thread, or a library's own? */
bool gate_is_stopping_this_thread(void) {
    if (!PyGILState_GetThisThreadState()) return true;
    ledger_lock();
    bool is_guarded = gate_callers_slot(KIND_OBJECT) != NULL;
    ledger_unlock();
    return is_guarded;
}
