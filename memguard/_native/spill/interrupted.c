/* Puts a paused thread back into the system call that the pause interrupted.
 *
 * The kernel restarts most calls by itself, but after any handler it fails sleeps and polls with
 * EINTR, which not every library expects. Those are carried on here. What is left is what Ctrl-Z
 * also does: epoll_wait and sockets with a timeout give EINTR. So may a sleep that a thread is
 * just entering when the pause begins.
 */
#include "spill.h"

#include <linux/futex.h>
#include <setjmp.h>
#include <time.h>
#include <ucontext.h>

/* resume_sleep(mask, again) unblocks signals and carries on with the interrupted sleep, to its old
   deadline. `again` stays in a register, for the handler of the next pause. So does the flag of
   call_noting_pause. */
#ifdef __x86_64__
#define CALL_BYTES 2
#define REGISTER(context, name) (((ucontext_t *)(context))->uc_mcontext.gregs[REG_##name])
#define INSTRUCTION(context) REGISTER(context, RIP)
#define STACK_POINTER(context) REGISTER(context, RSP)
#define RESULT(context) REGISTER(context, RAX)
#define KEPT_POINTER(context) REGISTER(context, R8)
#define LATER_ARGUMENTS(c) {REGISTER(c, RSI), REGISTER(c, RDX), REGISTER(c, R10)}
#define RESULT_AT_ENTRY(call) (call)->number
__asm__(".pushsection .text\n"
        "resume_sleep: .cfi_startproc\n"
        "mov %rsi, %r8\n mov %rdi, %rsi\n mov $2, %edi\n xor %edx, %edx\n mov $8, %r10d\n"
        "mov $14, %eax\n syscall\n"
        "mov $219, %eax\n syscall\n"
        "resume_sleep_end: ret\n .cfi_endproc\n"
        ".globl call_noting_pause\n .hidden call_noting_pause\n"
        "call_noting_pause: .cfi_startproc\n mov %rcx, %r10\n mov %r9, %rax\n syscall\n"
        "call_noting_pause_end: ret\n .cfi_endproc\n .popsection");
#else
#define CALL_BYTES 4
#define REGISTER(context, number) (((ucontext_t *)(context))->uc_mcontext.regs[number])
#define INSTRUCTION(context) (((ucontext_t *)(context))->uc_mcontext.pc)
#define STACK_POINTER(context) (((ucontext_t *)(context))->uc_mcontext.sp)
#define RESULT(context) REGISTER(context, 0)
#define KEPT_POINTER(context) REGISTER(context, 4)
#define LATER_ARGUMENTS(c) {REGISTER(c, 1), REGISTER(c, 2), REGISTER(c, 3)}
#define RESULT_AT_ENTRY(call) (call)->arguments[0]
__asm__(".pushsection .text\n .balign 4\n"
        "resume_sleep: .cfi_startproc\n"
        "mov x4, x1\n mov x1, x0\n mov x0, #2\n mov x2, #0\n mov x3, #8\n"
        "mov x8, #135\n svc 0\n"
        "mov x8, #128\n svc 0\n"
        "resume_sleep_end: ret\n .cfi_endproc\n"
        ".globl call_noting_pause\n .hidden call_noting_pause\n"
        "call_noting_pause: .cfi_startproc\n mov x8, x5\n svc 0\n"
        "call_noting_pause_end: ret\n .cfi_endproc\n .popsection");
#endif
__attribute__((visibility("hidden"))) long resume_sleep(const sigset_t *mask, jmp_buf again);
__attribute__((visibility("hidden"))) extern const char resume_sleep_end[], call_noting_pause_end[];

typedef enum { LEFT_ALONE, RESTARTS, REPEATED, RESUMED } Treatment;

static Treatment treatment_of(const BlockedCall *call) {
    const long *arguments = call->arguments;
    int futex_operation = (int)arguments[1] & FUTEX_CMD_MASK;
    switch (call->number) {
#ifdef __x86_64__
    case SYS_poll: return RESUMED;
    case SYS_select: case SYS_pause: return REPEATED;
    case SYS_epoll_wait:
#endif
    case SYS_epoll_pwait: return (int)arguments[3] < 0 ? REPEATED : LEFT_ALONE;
    case SYS_rt_sigtimedwait: return arguments[2] ? LEFT_ALONE : REPEATED;
    /* The kernel has put the time that is left into their argument. */
    case SYS_pselect6: case SYS_ppoll: case SYS_rt_sigsuspend: return REPEATED;
    case SYS_nanosleep: return RESUMED;
    case SYS_clock_nanosleep: return arguments[1] & TIMER_ABSTIME ? REPEATED : RESUMED;
    case SYS_futex:
        if (futex_operation != FUTEX_WAIT && futex_operation != FUTEX_WAIT_BITSET)
            return LEFT_ALONE;
        return arguments[3] ? RESUMED : RESTARTS;
    case SYS_read: case SYS_readv: case SYS_write: case SYS_writev: case SYS_recvfrom:
    case SYS_recvmsg: case SYS_sendto: case SYS_sendmsg: case SYS_accept: case SYS_accept4:
    case SYS_wait4: case SYS_waitid: case SYS_flock: case SYS_fcntl: case SYS_openat:
        return RESTARTS;
    default: return LEFT_ALONE;
    }
}

/* The handler cannot tell: the result has replaced the call's number, or its first argument. */
BlockedCall blocked_call_of(int thread_id) {
    char path[64], text[256];
    BlockedCall call = {.number = -1};
    numbered_path(path, "/proc/self/task/", thread_id, "/syscall");
    const char *at = read_text(path, text, sizeof text);
    if (*at < '0' || *at > '9') return call;
    call.number = parse_number(&at, 10);
    for (int index = 0; index < 6; index++) call.arguments[index] = parse_number(&at, 16);
    call.stack_pointer = parse_number(&at, 16);
    call.next_instruction = parse_number(&at, 16);
    return call;
}

Address instruction_of(const void *context) { return (Address)INSTRUCTION(context); }

static bool is_same_call(const BlockedCall *call, const void *context) {
    long later_arguments[] = LATER_ARGUMENTS(context);
    return call->number >= 0 && (Address)STACK_POINTER(context) == call->stack_pointer &&
           !memcmp(later_arguments, call->arguments + 1, sizeof later_arguments);
}

static bool has_stack_for_another_handler(const ucontext_t *context) {
    Address bottom = (Address)context->uc_stack.ss_sp, here = (Address)__builtin_frame_address(0);
    Address top = bottom + (Address)context->uc_stack.ss_size;
    return here < bottom || here >= top || here - bottom > top - here + 2 * KIB;
}

/* Returning from a handler makes the kernel forget the deadline, so the sleep goes on inside it. */
static void resume(ucontext_t *context) {
    jmp_buf again;
    if (!has_stack_for_another_handler(context)) return;
    _setjmp(again);
    RESULT(context) = resume_sleep(&context->uc_sigmask, again);
}

void continue_call(const BlockedCall *call, void *context, HandlerRan ran) {
    Address at = instruction_of(context), end = (Address)resume_sleep_end;
    bool was_broken = (long)RESULT(context) == -EINTR;
    if (!ran && (Address)resume_sleep < at && (at < end || (at == end && was_broken)))
        _longjmp((void *)KEPT_POINTER(context), 1);
    if (!ran && at == (Address)call_noting_pause_end) *(bool *)KEPT_POINTER(context) = true;
    if (!is_same_call(call, context)) return;
    Treatment treatment = treatment_of(call);
    if (at == call->next_instruction - CALL_BYTES) {
        if (treatment != RESTARTS || ran != INTERRUPTING_HANDLER_RAN) return;
        INSTRUCTION(context) += CALL_BYTES;
        RESULT(context) = -EINTR;
    } else if (at == call->next_instruction && was_broken && !ran) {
        if (treatment == RESUMED) resume(context);
        if (treatment != REPEATED) return;
        INSTRUCTION(context) -= CALL_BYTES;
        RESULT(context) = RESULT_AT_ENTRY(call);
    }
}
