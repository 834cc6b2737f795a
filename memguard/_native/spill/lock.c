/* The library's one lock, and what a fork does to it.
 *
 * It cannot be held across a fork: glibc then waits for malloc's locks, whose holders may be
 * waiting for this one in mmap. So it lives in a page that a child gets as zeros, and the child's
 * first call sets things right, even if that comes before the fork handlers.
 */
#include "spill.h"

#include <pthread.h>

enum { FREE, TAKEN, CONTENDED };

int own_pid, forking_count;

static struct {
    atomic_int state;
    bool is_this_process;
} *wiped;
static volatile bool is_held; /* a child that finds this set has the tables half changed */

/* Signals are blocked, since a handler may map memory. Returns the mask for `unlock`. */
uint64_t lock(void) {
    uint64_t signal_mask = set_signal_mask(~(uint64_t)0);
    int expected = FREE;
    if (!atomic_compare_exchange_strong(&wiped->state, &expected, TAKEN)) {
        set_signal_mask(signal_mask | ~SIGNAL_BIT(PAUSE_SIGNAL)); /* its holder may be pausing us */
        while (atomic_exchange(&wiped->state, CONTENDED) != FREE)
            wait_while(&wiped->state, CONTENDED, 0);
    }
    if (!wiped->is_this_process) {
        wiped->is_this_process = true;
        own_pid = (int)SYS(getpid, 0);
        forking_count = 0;
        files_inherit(!is_held);
        monitor_forget();
    }
    is_held = true;
    atomic_thread_fence(memory_order_seq_cst);
    return signal_mask;
}

void unlock(uint64_t signal_mask) {
    atomic_thread_fence(memory_order_seq_cst);
    is_held = false;
    if (atomic_exchange(&wiped->state, FREE) == CONTENDED) wake_all(&wiped->state);
    set_signal_mask(signal_mask);
}

/* Nothing is moved or given back while `forking_count` is above 0. */
static void before_fork(void) {
    monitor_make_room_for_fork();
    uint64_t signal_mask = lock();
    if (!forking_count++) files_before_fork();
    unlock(signal_mask);
}

static void after_fork_in_parent(void) {
    uint64_t signal_mask = lock();
    if (!--forking_count) files_after_fork();
    unlock(signal_mask);
}

static void after_fork_in_child(void) {
    uint64_t signal_mask = lock();
    monitor_restart_in_child();
    unlock(signal_mask);
}

bool lock_init(void) {
    long page = SYS(mmap, 0, page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (is_error(page) || SYS(madvise, page, page_bytes, MADV_WIPEONFORK)) return false;
    wiped = (void *)page;
    wiped->is_this_process = true;
    own_pid = (int)SYS(getpid, 0);
    return !pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
