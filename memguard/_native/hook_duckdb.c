/* Cancels the DuckDB query that a tripped block is running, as its connection's `interrupt` would.
 *
 * Ctrl-C only makes the caller walk away: DuckDB's own threads finish the query and keep its
 * memory. Nor does Python know which connection is at work, and DuckDB looks for tables in its
 * caller's frame, so its methods cannot be wrapped. But every query's caller works on it in short
 * turns, through one function of the connection, and that is hooked.
 */
#include "core.h"

#define LIBRARY "*/*duckdb.[ac]*.so" /* abi3 or cpython-311-... */
#define CONNECTION "_ZN6duckdb13ClientContext"
#define TURN CONNECTION "19ExecuteTaskInternalERNS_17ClientContextLockERNS_15BaseQueryResultE"
#define SIGNALS_WAIT_NS 1000000000 /* for a cancelled query to end, which frees its memory */

static uintptr_t (*run_pending_snapshot)(void *, void *, void *, uintptr_t);
static void (*interrupt)(void *);
static int (*check_signals)(void);
static Site turn_site, signals_site;
static _Atomic int64_t cancelled_at_ns;
static _Thread_local bool has_had_turn;

/* The query's error counts as a refusal, so that the block knows of its trip. Call it locked,
   which keeps the connection alive. */
static void cancel_if_wanted(Scope *scope) {
    if (!scope->is_cancel_wanted || !scope->connection) return;
    interrupt(scope->connection);
    scope->is_cancel_wanted = false;
    tracer_note_refusal(scope);
    scope->has_cancelled = true;
}

static void end_turn(void **connection) {
    ledger_lock();
    for EACH_SCOPE(scope)
        if (scope->connection == *connection) scope->connection = NULL;
    ledger_unlock();
}

static uintptr_t noted_turn(void *connection, void *lock, void *result, uintptr_t option) {
    void *current __attribute__((cleanup(end_turn))) = connection; /* also if DuckDB throws */
    ledger_lock();
    Scope *scope = gate_callers_scope(KIND_OBJECT);
    if (scope) {
        scope->connection = current;
        cancel_if_wanted(scope);
    }
    ledger_unlock();
    has_had_turn = scope != NULL;
    return run_pending_snapshot(connection, lock, result, option);
}

/* A trip between two turns would leave the query running, so it waits for the query's own error. */
static int deferring_check_signals(void) {
    bool is_deferred =
        has_had_turn && clock_ns(CLOCK_MONOTONIC) - cancelled_at_ns < SIGNALS_WAIT_NS;
    has_had_turn = false;
    return is_deferred ? 0 : check_signals();
}

/* Before 2.0 the turn has one more argument, which "b" stands for. */
static bool find(void) {
    if (!interrupt) interrupt = library_symbol(LIBRARY, CONNECTION "9InterruptEv");
    if (!turn_site.address && !find_sites(LIBRARY, TURN, &turn_site, 1))
        find_sites(LIBRARY, TURN "b", &turn_site, 1);
    if (!signals_site.address) find_sites(LIBRARY, "PyErr_CheckSignals", &signals_site, 1);
    return interrupt && turn_site.address && signals_site.address;
}

bool hook_duckdb(bool on) {
    if (on)
        return find() && site_hook(turn_site, noted_turn, (void **)&run_pending_snapshot) &&
               site_hook(signals_site, deferring_check_signals, (void **)&check_signals);
    site_unhook(turn_site, noted_turn, run_pending_snapshot);
    site_unhook(signals_site, deferring_check_signals, check_signals);
    return false;
}

PyObject *cancel_duckdb(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Scope *scope;
    int is_wanted;
    if (!PyArg_ParseTuple(arguments, "O!p", &ScopeType, &scope, &is_wanted)) return NULL;
    if (is_wanted) cancelled_at_ns = clock_ns(CLOCK_MONOTONIC);
    ledger_lock();
    scope->is_cancel_wanted = is_wanted;
    cancel_if_wanted(scope);
    bool has_cancelled = scope->has_cancelled;
    scope->has_cancelled = false;
    ledger_unlock();
    return PyBool_FromLong(has_cancelled);
}
