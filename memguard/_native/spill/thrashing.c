/* Whether a process spends its life reading spilled memory back.
 *
 * Waiting for the disk is not enough: one pass over a large array on a slow disk is all waiting,
 * and ends. A process thrashes if it also reads the same memory again and again, or here and there.
 * One that mostly sleeps, as on a server's answers, does not.
 */
#include "spill.h"

#include <sys/resource.h>

#define WINDOW_S 45
#define MOST_WORKING_SHARE 0.08
#define LEAST_PASS_COUNT 5
#define LEAST_READ_BACK_BYTES (WINDOW_S * MIB / 4) /* a hard disk's, in single pages */

typedef struct {
    int64_t at_ns, working_ns, read_back_bytes, scattered_count, busy_count;
} Sample;

static Sample samples[WINDOW_S + 1];
static int64_t sample_count;

/* Time in which the main thread could have run, and had no core, is not the disk's fault. */
static int64_t waited_for_core_ns(void) {
    char text[96];
    const char *at = read_text("/proc/self/schedstat", text, sizeof text);
    parse_number(&at, 10);
    return parse_number(&at, 10);
}

static int64_t user_time_ns(int whose) {
    struct rusage usage = {0};
    SYS(getrusage, whose, &usage);
    return usage.ru_utime.tv_sec * SECOND + usage.ru_utime.tv_usec * 1000;
}

/* For the monitor, whose own work is no progress. `read_back_bytes` only rises.
   It answers about once a second. */
bool is_thrashing(int64_t read_back_bytes, int64_t disk_bytes, bool is_scattered) {
    static int64_t due_at_ns;
    if (!disk_bytes) sample_count = 0;
    if (!disk_bytes || now_ns() < due_at_ns) return false;
    due_at_ns = now_ns() + SECOND;
    Sample last = samples[(sample_count + WINDOW_S) % COUNT_OF(samples)];
    Sample now = {now_ns() - waited_for_core_ns(),
                  user_time_ns(RUSAGE_SELF) - user_time_ns(RUSAGE_THREAD), read_back_bytes,
                  last.scattered_count + is_scattered, last.busy_count + is_any_thread_busy()};
    samples[sample_count++ % COUNT_OF(samples)] = now;
    if (sample_count < COUNT_OF(samples)) return false;
    Sample first = samples[sample_count % COUNT_OF(samples)];
    int64_t read_bytes = now.read_back_bytes - first.read_back_bytes;
    double working_share =
        (double)(now.working_ns - first.working_ns) / (double)(now.at_ns - first.at_ns);
    bool is_mostly_scattered = now.scattered_count - first.scattered_count > WINDOW_S * 3 / 4;
    bool is_mostly_asleep = now.busy_count - first.busy_count < WINDOW_S / 2;
    bool thrashes = working_share < MOST_WORKING_SHARE && !is_mostly_asleep &&
                    read_bytes > LEAST_READ_BACK_BYTES &&
                    (read_bytes > LEAST_PASS_COUNT * disk_bytes || is_mostly_scattered);
    if (thrashes) sample_count = 0; /* the next block starts afresh */
    return thrashes;
}

void thrashing_forget(void) { sample_count = 0; }
