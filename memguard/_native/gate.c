/* The gate refuses an allocation for memory that cannot fit, before any of it is touched.
 *
 * Polling cannot do that: one `[0] * 10**9` is over before anyone can be told. The usual ways to
 * refuse fail too. An rlimit or a preloaded malloc refuses every caller, and many crash on a null
 * pointer; an rlimit also counts the stacks of idle threads. Blocking the caller keeps its memory
 * and can hang the process. So the hook_*.c files put the gate in front of a few allocators while a
 * guard is open, and it refuses only when every native caller on the stack is known to survive that
 * kind of allocation (callers.c). Any other allocation goes through, and the block is stopped
 * afterwards. The one exception is an allocation that the kernel would answer by killing the
 * process, if that cannot be spilled.
 *
 * Each allocation is taken off a credit, which is never more than the headroom below the lowest
 * threshold. Frees are not counted, so the credit runs out early. Only then does the gate measure,
 * and before it acts it has the allocators return what they hold and measures again. An allocation
 * that malloc would serve from pages that it holds is let through without that, as it adds nothing
 * to the memory usage.
 *
 * A refusal is the last resort, since a MemoryError can arise in the middle of any operation and
 * `except Exception` swallows it. The first allocation past the threshold only alerts the thread,
 * which then stops where Ctrl-C would stop it. Allocations are refused once they would go a few MiB
 * further with the alert unanswered: that is one large allocation, or a loop inside native code.
 * Each answer grants those few MiB anew, which leaves headroom to raise the error and to clean up.
 *
 * An allocation that may never be touched is granted instead, where that is known (reservations.c).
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
static bool is_task_running(const Scope *scope, const PyThreadState *state) {
    if (!scope->task_start) return true;
    for (_PyErr_StackItem *item = state->exc_info; item; item = item->previous_item)
        if ((const char *)item >= scope->task_start && (const char *)item < scope->task_end)
            return true;
    return false;
}

/* The gated guard with the lowest threshold among those that the calling code runs in. Call it
   locked. */
Scope *gate_callers_scope(Kind kind) {
    PyThreadState *state = PyGILState_GetThisThreadState();
    if (!state && (kind != KIND_POOL || pool_clients != ONE_CLIENT)) return NULL;
    pthread_t thread = state ? pthread_self() : pool_client;
    Scope *lowest = NULL;
    for EACH_SCOPE(scope) {
        if (!scope->is_gated || !pthread_equal(scope->thread, thread)) continue;
        if (state && !is_task_running(scope, state)) continue;
        if (!lowest || scope_threshold(scope) < scope_threshold(lowest)) lowest = scope;
    }
    return lowest;
}

/* Whether the memory usage passes `limit_bytes` once this allocation is touched. For a large
   allocation, blocks that were granted earlier and are still untouched count too. */
static bool passes(int64_t limit_bytes, int64_t used_bytes, int64_t cost_bytes, Kind kind) {
    int64_t headroom_bytes = limit_bytes - used_bytes - cost_bytes;
    bool is_large = cost_bytes >= LARGE_FROM_BYTES && kind != KIND_ARENA;
    return headroom_bytes < 0 || (is_large && untouched_bytes(headroom_bytes) > headroom_bytes);
}

/* The caller's scope, if the allocation would take it past its threshold. */
static Scope *overrun_scope(int64_t used_bytes, int64_t cost_bytes, Kind kind) {
    Scope *scope = gate_callers_scope(kind);
    if (!scope || !passes(scope_threshold(scope), used_bytes, cost_bytes, kind)) return NULL;
    /* A library that fails halfway through its import is broken for good. */
    bool is_exempt = gate_shield_depth > scope->shield_depth &&
                     cost_bytes < SHIELDED_REFUSED_FROM_BYTES &&
                     used_bytes + cost_bytes < ledger.fatal_bytes;
    return is_exempt ? NULL : scope;
}

/* The grace is the few MiB that an alerted thread may take before it answers. */
static bool is_past_grace(const Scope *scope, int64_t used_bytes, int64_t cost_bytes, Kind kind) {
    int64_t start_bytes = scope->alerted_at_bytes ? scope->alerted_at_bytes : used_bytes;
    int64_t grace_bytes = MAX(scope->margin_bytes * 2 / 3, LEAST_GRACE_BYTES);
    return passes(MAX(start_bytes, scope_threshold(scope)) + grace_bytes, used_bytes, cost_bytes,
                  kind);
}

static void renew_credit(int64_t used_bytes) {
    int64_t forks_share_bytes = forks_await_headroom(ledger.own_bytes), headroom_bytes = UNLIMITED;
    for EACH_SCOPE(scope)
        if (scope->is_gated)
            headroom_bytes = MIN(headroom_bytes, scope_threshold(scope) - used_bytes);
    if (headroom_bytes > 0) headroom_bytes -= untouched_bytes(headroom_bytes - MOST_CREDIT_BYTES);
    headroom_bytes = MIN(headroom_bytes, forks_share_bytes);
    gate_credit_bytes = MIN(MAX(headroom_bytes, LEAST_CREDIT_BYTES), MOST_CREDIT_BYTES);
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
    for EACH_SCOPE(scope) {
        if (!state || !scope->is_gated || !pthread_equal(scope->thread, pthread_self())) continue;
        if (needed_bytes < scope_threshold(scope)) continue;
        if (gate_shield_depth > scope->shield_depth || is_task_running(scope, state)) continue;
        if (scope->other_tasks_alert_count == MOST_OTHER_TASKS_ALERTS) continue;
        scope->other_tasks_alert_count++;
        is_due = true;
    }
    return is_due;
}

/* A small allocation is worth refusing only in a loop, which is also where its failure has been
   tried. CPython itself forgets to check some that it makes once, as in `locals()`. */
static bool is_repeated(uintptr_t path) {
    static _Thread_local uintptr_t recent_paths[RECENT_PATH_COUNT];
    static _Thread_local unsigned next;
    bool is_recent = false;
    for (int index = 0; index < RECENT_PATH_COUNT; index++)
        is_recent |= recent_paths[index] == path;
    recent_paths[next++ % RECENT_PATH_COUNT] = path;
    return is_recent;
}

/* Whether this allocation of the scope's may be refused. Call it locked. Finding the callers takes
   the loader's lock, so the ledger's is let go meanwhile, and the scope may close. */
bool gate_callers_survive(const Scope *scope, Kind kind) {
    /* Code that has let go of the GIL cannot set an error, and some of it tries to. */
    if (kind & (KIND_OBJECT | KIND_SMALL_OBJECT | KIND_RESIZE) && !PyGILState_Check()) return false;
    if (stack_is_in_unsafe_append()) return false;
    Boundary boundary = scope->boundary;
    bool is_own_thread = pthread_equal(scope->thread, pthread_self());
    ledger_unlock();
    Callers callers = callers_within(is_own_thread ? &boundary : NULL, kind);
    ledger_lock();
    if (!(callers.kinds & kind)) return false;
    if (kind == KIND_ARRAY) return callers_make_an_array(callers);
    return !(kind & SMALL_KINDS) || is_repeated(callers.path);
}

static int64_t usage_after_trim(void) {
    ledger_unlock();
    trim();
    ledger_lock();
    ledger_recheck_others();
    sandbox_forget_count();
    return ledger_measure();
}

/* What an allocation would add to the memory usage, found by making it and freeing it untouched.
   Call it locked. Otherwise a loop of temporaries would have its pages trimmed and faulted in on
   every turn. */
static int64_t fresh_bytes(int64_t cost_bytes, Kind kind) {
    if (!(kind & MALLOC_KINDS) || cost_bytes < LARGE_FROM_BYTES || cost_bytes > MOST_REUSED_BYTES)
        return cost_bytes;
    if (ledger.is_sandboxed) return cost_bytes; /* gVisor's mincore calls every page resident */
    ledger_unlock(); /* a profiler's hook on malloc may wait for a thread that is in the gate */
    char *block = malloc((size_t)cost_bytes);
    ledger_lock();
    int64_t missing_bytes = block ? absent_bytes(block, (size_t)cost_bytes) : cost_bytes;
    ledger_unlock();
    free(block);
    ledger_lock();
    return missing_bytes;
}

/* Reservations that do not fit are granted if spilling could hold them. Returns what
   the allocation still costs. Call it locked. */
static int64_t cost_beside_reservations(const Scope *scope, int64_t used_bytes,
                                        int64_t cost_bytes) {
    bool fits_alone = used_bytes + cost_bytes < scope_threshold(scope);
    int64_t earlier_bytes = untouched_reserved_bytes();
    ledger_unlock();
    bool is_reserving = is_reservation();
    bool is_covered = (is_reserving || (fits_alone && earlier_bytes)) &&
                      spilling_cover(earlier_bytes + cost_bytes);
    ledger_lock();
    if (is_covered) untouched_drop_reserved();
    return is_covered && is_reserving ? 0 : cost_bytes;
}

/* Whether the kernel would kill the process for this allocation, with no spilling to prevent it.
   One that is larger than all RAM is not spilled: the kernel itself would refuse it. Call it
   locked. */
static bool is_fatal(int64_t used_bytes, int64_t cost_bytes) {
    if (used_bytes + cost_bytes <= ledger.fatal_bytes) return false;
    int64_t ram_bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    if (cost_bytes < TRACKED_FROM_BYTES || cost_bytes > ram_bytes) return true;
    ledger_unlock();
    bool is_covered = spilling_cover(cost_bytes);
    ledger_lock();
    return !is_covered;
}

/* The decision for an allocation that the credit does not cover. The ledger is unlocked on the way,
   and a scope may close meanwhile, so it is looked up again after each such step. */
static bool admits_measured(int64_t cost_bytes, Kind kind) {
    ledger_lock();
    if (cost_bytes >= MOST_CREDIT_BYTES) ledger_recheck_others();
    int64_t used_bytes = ledger_measure();
    Scope *scope = overrun_scope(used_bytes, cost_bytes, kind);
    if (scope && used_bytes < scope_threshold(scope) &&
        used_bytes + cost_bytes < ledger.fatal_bytes) {
        int64_t added_bytes = fresh_bytes(cost_bytes, kind);
        /* A large allocation is still judged as one, so that untouched blocks count. */
        added_bytes = MAX(added_bytes, MIN(cost_bytes, LARGE_FROM_BYTES));
        if (!(scope = overrun_scope(used_bytes, added_bytes, kind))) cost_bytes = added_bytes;
    }
    if (scope && used_bytes < scope_threshold(scope) && cost_bytes >= TRACKED_FROM_BYTES) {
        cost_bytes = cost_beside_reservations(scope, used_bytes, cost_bytes);
        scope = overrun_scope(used_bytes, cost_bytes, kind);
    }
    bool is_news = false, is_refused = false;
    if (scope) {
        /* It is admitted with an alert, unless it is past the grace and may be refused. */
        bool is_crossing = !scope->alerted_at_bytes && used_bytes < scope_threshold(scope) + MIB;
        /* Another thread may have used up the grace. Unmeasured allocations took the last
           credit. */
        scope->asked_bytes += MIN(MAX(cost_bytes, LEAST_CREDIT_BYTES), MOST_CREDIT_BYTES);
        bool has_asked = scope->asked_bytes > MIB || used_bytes + cost_bytes > ledger.fatal_bytes;
        bool is_due = kind && has_asked && is_past_grace(scope, used_bytes, cost_bytes, kind);
        bool survives = (is_due || kind & SMALL_KINDS) && gate_callers_survive(scope, kind);
        bool may_refuse = is_due && (survives || is_fatal(used_bytes, cost_bytes));
        /* A trim is slow, so it is not repeated for a caller that cannot be stopped. */
        if (is_crossing || may_refuse) used_bytes = usage_after_trim();
        if ((scope = overrun_scope(used_bytes, cost_bytes, kind))) {
            is_news = !scope->alerted_at_bytes;
            is_refused = may_refuse && is_past_grace(scope, used_bytes, cost_bytes, kind);
            if (is_news || is_refused) scope->alerted_at_bytes = used_bytes;
        }
    } else {
        is_news = counts_alert_for_other_task(used_bytes + cost_bytes);
    }
    if (is_refused && !scope->refusal_count) {
        scope->refused_bytes = cost_bytes;
        scope->used_at_refusal_bytes = used_bytes;
    }
    if (is_refused) tracer_note_refusal(scope);
    if (!is_refused) ledger.claimed_bytes = ledger.own_bytes + cost_bytes;
    renew_credit(used_bytes + (is_refused ? 0 : cost_bytes));
    ledger_unlock();
    if (is_news || is_refused) alert();
    return !is_refused;
}

bool gate_decide(int64_t cost_bytes, Kind kind) {
    if (gate_hook_depth) return true;
    int saved_errno = errno;
    bool (*override)(Kind) = gate_override;
    bool is_admitted = override ? override(kind) : admits_measured(cost_bytes, kind);
    errno = is_admitted ? saved_errno : ENOMEM;
    return is_admitted;
}

/* For hooks that are put in only after a trip: is this the guard's thread, or a library's own? */
bool gate_is_stopping_this_thread(void) {
    if (!PyGILState_GetThisThreadState()) return true;
    ledger_lock();
    bool is_guarded = gate_callers_scope(KIND_OBJECT) != NULL;
    ledger_unlock();
    return is_guarded;
}
