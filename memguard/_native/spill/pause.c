/* Holds every other thread in a signal handler, so that no write is lost while memory moves.
 *
 * A thread that is in a system call is taken out of it, so the kernel writes nothing for it either.
 * interrupted.c puts it back. Pause and resume with the lock held.
 */
#include "spill.h"

#include <ucontext.h>

#define TIMEOUT_NS (2 * SECOND) /* a thread in a long fsync may be waiting for a paused one */
#define STACK_REACH_BYTES (64 * KIB)
#define KERNEL_SA_RESTORER 0x04000000

typedef struct {
    int id;
    BlockedCall call;
    atomic_int paused_in; /* the phase in which it last arrived */
    Address stack, instruction;
} Thread;

typedef struct {
    void (*handler)(int, siginfo_t *, void *);
    unsigned long flags;
    void (*restorer)(void);
    uint64_t mask;
} KernelAction;

static Thread threads[8192], earlier_threads[COUNT_OF(threads)];
static int earlier_count;
static atomic_int thread_count, arrival_count, inside_count;
static atomic_int phase; /* odd during a pause */
static atomic_bool is_main_inside;
static void (*libc_handler)(int, siginfo_t *, void *);
static struct {
    atomic_int thread_id;
    Address stack;
} unpaused[64];

static Thread *thread_with(int id) {
    for (int index = 0; index < thread_count; index++)
        if (threads[index].id == id) return &threads[index];
    return NULL;
}

static uint64_t pending_outside(uint64_t mask) {
    uint64_t pending = 0;
    SYS(rt_sigpending, &pending, sizeof pending);
    return pending & ~mask;
}

/* Signals wait during a pause. They must then break the main thread's wait as they would have, or
   Ctrl-C would go unnoticed until that ends. So that thread leaves first. */
static HandlerRan run_waiting_handlers(const ucontext_t *context, bool is_main) {
    uint64_t mask;
    memcpy(&mask, &context->uc_sigmask, sizeof mask);
    mask |= SIGNAL_BIT(PAUSE_SIGNAL);
    for (int turn = 0; !is_main && is_main_inside && turn < 500; turn++) sleep_ns(MS / 10);
    uint64_t pending = pending_outside(mask);
    HandlerRan ran = NO_HANDLER_RAN;
    for (int number = 1; pending && number <= 64; number++) {
        KernelAction action = {0};
        if (pending & SIGNAL_BIT(number)) SYS(rt_sigaction, number, NULL, &action, sizeof mask);
        if ((uintptr_t)action.handler <= (uintptr_t)SIG_IGN) continue;
        ran =
            MAX(ran, action.flags & SA_RESTART ? RESTARTING_HANDLER_RAN : INTERRUPTING_HANDLER_RAN);
    }
    if (pending) set_signal_mask(set_signal_mask(mask));
    return ran;
}

static void on_signal(int number, siginfo_t *details, void *context) {
    if (details->si_code != SI_QUEUE) {
        if ((uintptr_t)libc_handler > (uintptr_t)SIG_IGN) libc_handler(number, details, context);
        return;
    }
    int this_phase = phase, id = (int)SYS(gettid, 0);
    Thread *self = this_phase & 1 ? thread_with(id) : NULL;
    if (!self) return;
    BlockedCall call = self->call;
    bool is_main = id == own_pid;
    if (is_main) is_main_inside = true;
    inside_count++;
    self->stack = (Address)__builtin_frame_address(0);
    self->instruction = instruction_of(context);
    self->paused_in = this_phase;
    arrival_count++;
    wake_all(&arrival_count);
    while (phase == this_phase) wait_while(&phase, this_phase, 0);
    inside_count--;
    HandlerRan ran = run_waiting_handlers(context, is_main);
    if (is_main) is_main_inside = false;
    continue_call(&call, context, ran);
}

#ifdef __x86_64__
/* Unwinders know a signal's frame by these very bytes. */
__asm__(".pushsection .text\n nop\n"
        "return_from_signal: movq $15, %rax\n syscall\n .popsection");
__attribute__((visibility("hidden"))) void return_from_signal(void);
#endif

/* Each time, since glibc puts its own in when the first pthread starts. */
static void install_handler(void) {
    KernelAction before = {0};
    KernelAction ours = {on_signal, SA_SIGINFO | SA_RESTART | SA_ONSTACK, NULL, ~(uint64_t)0};
#ifdef __x86_64__
    ours.flags |= KERNEL_SA_RESTORER;
    ours.restorer = return_from_signal;
#endif
    SYS(rt_sigaction, PAUSE_SIGNAL, NULL, &before, sizeof ours.mask);
    if (before.handler == on_signal) return;
    libc_handler = before.handler;
    SYS(rt_sigaction, PAUSE_SIGNAL, &ours, &before, sizeof ours.mask);
    libc_handler = before.handler;
}

static bool signal_thread(int id, int64_t deadline_ns) {
    BlockedCall call = blocked_call_of(id);
    /* A signal cuts a write to a pipe short, and only the replacement of `write` finishes it. */
    for (; !redirects_are_in() && call.number == SYS_write; call = blocked_call_of(id)) {
        if (now_ns() > deadline_ns) return false;
        sleep_ns(MS);
    }
    /* One that waits for a core may be on its way back into the call of the last pause. */
    for (int index = 0; call.number < 0 && index < earlier_count; index++)
        if (earlier_threads[index].id == id) call = earlier_threads[index].call;
    if (thread_count == COUNT_OF(threads)) return false;
    threads[thread_count] = (Thread){.id = id, .call = call};
    thread_count++;
    siginfo_t details = {.si_signo = PAUSE_SIGNAL, .si_code = SI_QUEUE};
    long error = SYS(rt_tgsigqueueinfo, own_pid, id, PAUSE_SIGNAL, &details);
    return !error || error == -ESRCH;
}

/* False also if /proc numbers the threads as another PID namespace does. */
static bool signal_new_threads(int64_t deadline_ns) {
    enum { LENGTH_AT = 16, NAME_AT = 19 }; /* in a linux_dirent64 */
    static char entries[16 * KIB];
    long folder = SYS(openat, AT_FDCWD, "/proc/self/task", O_RDONLY | O_CLOEXEC), count;
    int own_id = (int)SYS(gettid, 0);
    bool is_sent = true, is_self_listed = false;
    while (is_sent && (count = SYS(getdents64, folder, entries, sizeof entries)) > 0)
        for (uint16_t length, at = 0; is_sent && at < count; at += length) {
            memcpy(&length, entries + at + LENGTH_AT, sizeof length);
            const char *name = entries + at + NAME_AT;
            int id = (int)parse_number(&name, 10);
            if (id == own_id) is_self_listed = true;
            else if (id && id != own_pid && !thread_with(id)) is_sent = signal_thread(id, deadline_ns);
        }
    SYS(close, folder);
    if (!is_sent || !is_self_listed) return false;
    /* The main thread comes last: while it has a signal waiting, Ctrl-C goes to any other. */
    return own_id == own_pid || thread_with(own_pid) || signal_thread(own_pid, deadline_ns);
}

static char state_of(int id) {
    char path[64], text[512];
    read_text(numbered_path(path, "/proc/self/task/", id, "/stat"), text, sizeof text);
    const char *name_end = strrchr(text, ')');
    return name_end ? name_end[2] : '?';
}

static bool has_ended(int id) {
    return SYS(tgkill, own_pid, id, 0) == -ESRCH || state_of(id) == 'Z';
}

/* Whether a thread of the last pause is running now, or waiting for a disk. */
bool is_any_thread_busy(void) {
    for (const Thread *each = threads; each < threads + thread_count; each++)
        if (strchr("RD", state_of(each->id))) return true;
    return false;
}

static bool is_harmless(Thread *thread, bool has_waited) {
    for (int index = 0; index < COUNT_OF(unpaused); index++)
        if (unpaused[index].thread_id == thread->id) {
            thread->stack = unpaused[index].stack;
            return true;
        }
    return has_waited && has_ended(thread->id);
}

static bool await_thread(Thread *thread, int64_t deadline_ns) {
    for (bool has_waited = false;; has_waited = true) {
        int seen_count = arrival_count;
        if (thread->paused_in == phase || is_harmless(thread, has_waited)) return true;
        if (now_ns() > deadline_ns) return false;
        wait_while(&arrival_count, seen_count, MS);
    }
}

/* Call `resume_threads` whether or not it succeeds. */
bool pause_threads(void) {
    int64_t deadline_ns = now_ns() + TIMEOUT_NS;
    /* A thread that has not left the last pause would be seen in the handler's system call. */
    for (int turn = 0; inside_count && turn < 100; turn++) sleep_ns(MS / 5);
    inside_count = 0;
    install_handler();
    memcpy(earlier_threads, threads, (size_t)(earlier_count = thread_count) * sizeof *threads);
    thread_count = 0;
    phase += 1 + (phase & 1); /* a fork may have copied an odd one */
    for (int awaited_count = 0; signal_new_threads(deadline_ns);) {
        if (awaited_count == thread_count) return true;
        while (awaited_count < thread_count)
            if (!await_thread(&threads[awaited_count++], deadline_ns)) return false;
    }
    return false;
}

void resume_threads(void) {
    phase++;
    wake_all(&phase);
}

bool paused_within(Address start, Address end) {
    for (const Thread *each = threads; each < threads + thread_count; each++)
        if (start <= each->instruction && each->instruction < end) return true;
    return false;
}

/* A paused thread still writes to its stack, which may come from malloc. */
bool paused_stack_near(Address start, Address end) {
    for (const Thread *each = threads; each < threads + thread_count; each++)
        if (start - STACK_REACH_BYTES < each->stack && each->stack < end + STACK_REACH_BYTES)
            return true;
    return false;
}

/* For a call that no signal could end, and that only reads memory. A pause need not wait for it:
   the thread is held as soon as it unblocks the signal. */
long call_unpaused(long number, long a, long b, long c, long d) {
    uint64_t signal_mask = set_signal_mask(~(uint64_t)0);
    int id = (int)SYS(gettid, 0), index = 0;
    for (int none = 0; index < COUNT_OF(unpaused); index++, none = 0)
        if (atomic_compare_exchange_strong(&unpaused[index].thread_id, &none, -1)) break;
    if (index < COUNT_OF(unpaused)) {
        unpaused[index].stack = (Address)__builtin_frame_address(0);
        unpaused[index].thread_id = id;
    }
    long result = raw_call(number, a, b, c, d, 0, 0);
    if (index < COUNT_OF(unpaused)) unpaused[index].thread_id = 0;
    set_signal_mask(signal_mask);
    return result;
}
