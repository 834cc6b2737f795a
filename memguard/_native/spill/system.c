/* What libc would do, for code that may not call it. */
#include "spill.h"

#include <limits.h>
#include <linux/futex.h>
#include <time.h>

#define HIGH_DESCRIPTOR 200 /* shells and daemons take the low numbers for their own */

int64_t page_bytes;

int64_t now_ns(void) {
    struct timespec now = {0};
    SYS(clock_gettime, CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

/* A timeout of 0 is none. It may return early. */
void wait_while(atomic_int *word, int value, int64_t timeout_ns) {
    struct timespec timeout = {timeout_ns / SECOND, timeout_ns % SECOND};
    SYS(futex, word, FUTEX_WAIT_PRIVATE, value, timeout_ns ? &timeout : NULL);
}

void wake_all(atomic_int *word) { SYS(futex, word, FUTEX_WAKE_PRIVATE, INT_MAX); }

void sleep_ns(int64_t duration_ns) {
    atomic_int unchanging = 0;
    wait_while(&unchanging, 0, duration_ns);
}

/* Returns the mask that it replaces. */
uint64_t set_signal_mask(uint64_t mask) {
    uint64_t before = 0;
    SYS(rt_sigprocmask, SIG_SETMASK, &mask, &before, sizeof mask);
    return before;
}

/* Skips blanks and "0x", and leaves `text` after the digits. */
int64_t parse_number(const char **text, int base) {
    const char *at = *text;
    while (*at == ' ' || *at == '\t') at++;
    if (base == 16 && at[0] == '0' && at[1] == 'x') at += 2;
    uint64_t value = 0;
    for (;; at++) {
        int digit = *at >= 'a' ? *at - 'a' + 10 : *at >= '0' && *at <= '9' ? *at - '0' : base;
        if (digit >= base) break;
        value = value * (unsigned)base + (unsigned)digit;
    }
    *text = at;
    return (int64_t)value;
}

const char *numbered_path(char path[64], const char *before, int64_t number, const char *after) {
    char digits[24] = {0}, *first = digits + sizeof digits - 1;
    do *--first = (char)('0' + number % 10);
    while (number /= 10);
    stpcpy(stpcpy(stpcpy(path, before), first), after);
    return path;
}

/* Empty if it cannot be read. */
const char *read_text(const char *path, char *text, int size_bytes) {
    long descriptor = SYS(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    long count = descriptor < 0 ? 0 : SYS(read, descriptor, text, size_bytes - 1);
    if (descriptor >= 0) SYS(close, descriptor);
    text[MAX(count, 0)] = '\0';
    return text;
}

int64_t field_bytes(const char *text, const char *name) {
    const char *at = strstr(text, name);
    if (!at) return 0;
    at += strlen(name);
    return parse_number(&at, 10) * KIB;
}

int moved_high(int descriptor) {
    long high = descriptor < 0 ? -1 : SYS(fcntl, descriptor, F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR);
    if (high < 0) return descriptor;
    SYS(close, descriptor);
    return (int)high;
}

Status status_of(int pid) {
    char path[64], text[16 * KIB]; /* the fields come after the list of groups, which may be long */
    if (!*read_text(numbered_path(path, "/proc/", pid, "/status"), text, sizeof text))
        return (Status){SYS(kill, pid, 0) == -ESRCH ? 0 : -1, false};
    return (Status){field_bytes(text, "\nRssAnon:") + field_bytes(text, "\nRssShmem:"),
                    strstr(text, "\nState:\tD") != NULL};
}
