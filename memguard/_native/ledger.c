/* The figures that the watchdog and the gate decide on, and how they are measured. */
#include "core.h"

#include <fcntl.h>
#include <unistd.h>

#define NEW_LEDGER(number)                                                                        \
    {.generation = number, .system_threshold_bytes = UNLIMITED, .fatal_bytes = UNLIMITED,         \
     .alarm_bytes = UNLIMITED, .lowest_bytes = UNLIMITED}

Ledger ledger = NEW_LEDGER(1);

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int64_t high_water_bytes, file_before_bytes;

void ledger_lock(void) { pthread_mutex_lock(&mutex); }
void ledger_unlock(void) { pthread_mutex_unlock(&mutex); }

/* For a forked child, where the lock may be held by a thread that does not exist. */
void ledger_forget(void) {
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    ledger = (Ledger)NEW_LEDGER(ledger.generation + 1);
    high_water_bytes = 0;
    untouched_clear();
    sandbox_forget_count();
}

int64_t scope_threshold(const Scope *scope) {
    int64_t disk_bytes = scope->is_spilling ? ledger.free_disk_bytes : 0;
    return MIN(scope->threshold_bytes, ledger.system_threshold_bytes) + disk_bytes;
}

int64_t field_bytes(const char *status, const char *name) {
    const char *line = strstr(status, name);
    return line ? strtoll(line + strlen(name), NULL, 10) * KIB : 0;
}

/* Empty if it cannot be read. Call it locked. */
static const char *read_status(const char *path) {
    static char status[64 * KIB]; /* the fields come after the list of groups, which may be long */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t count = descriptor < 0 ? 0 : read(descriptor, status, sizeof status - 1);
    if (descriptor >= 0) close(descriptor);
    status[MAX(count, 0)] = '\0';
    return status;
}

/* Where the status does not tell kinds of page apart, this is only an upper bound. */
static int64_t usage_in(const char *status) {
    if (!strstr(status, "\nRssAnon:")) return field_bytes(status, "\nVmRSS:");
    return field_bytes(status, "\nRssAnon:") + field_bytes(status, "\nRssShmem:");
}

/* Workers that ended since the poller's last reading must not cause a refusal or a trip. */
void ledger_recheck_others(void) {
    int64_t most_bytes = 0;
    for (int index = 0; index < ledger.pid_count; index++) {
        char path[32];
        snprintf(path, sizeof path, "/proc/%d/status", ledger.pids[index]);
        most_bytes += usage_in(read_status(path));
    }
    if (ledger.pid_count) ledger.others_bytes = MIN(ledger.others_bytes, most_bytes);
}

static bool is_past_a_threshold(int64_t used_bytes) {
    for EACH_SCOPE(scope)
        if (scope->is_stopping && used_bytes >= scope_threshold(scope)) return true;
    return false;
}

static bool is_decisive(int64_t own_bytes) {
    int64_t used_bytes = own_bytes + ledger.others_bytes;
    for EACH_SCOPE(scope)
        if (used_bytes >= scope_threshold(scope)) return true;
    return used_bytes >= ledger.lowest_bytes;
}

/* Read the memory usage of the tree now, bring each scope's peak up to date, and sound the alarm if
   it is due. Call it locked. */
int64_t ledger_measure(void) {
    const char *status;
    int64_t disk_bytes;
    do { /* memory that is spilled in between would count twice */
        disk_bytes = spilling_disk_only_bytes();
        status = read_status("/proc/self/status");
    } while (spilling_disk_only_bytes() > disk_bytes + MIB);
    if (!*status) return ledger.own_bytes + ledger.others_bytes; /* out of descriptors */
    int64_t peak_bytes = ledger.own_bytes = usage_in(status);
    if ((ledger.is_sandboxed = !strstr(status, "\nRssAnon:")))
        ledger.own_bytes = sandbox_usage_bytes(status, is_decisive, &peak_bytes);
    ledger.measured_at_ns = clock_ns(CLOCK_MONOTONIC);
    ledger.need_bytes = ledger.own_bytes + disk_bytes;
    int64_t mark_bytes = field_bytes(status, "\nVmHWM:");
    int64_t file_bytes = field_bytes(status, "\nRssFile:");
    /* A block that came and went between two readings shows in the high-water mark. That also
       counts mapped files, so it is believed only as far as an allocation explains it. */
    if (mark_bytes > high_water_bytes) {
        int64_t seen_bytes = mark_bytes - file_bytes;
        int64_t unmapped_bytes = MAX(file_before_bytes - file_bytes, 0);
        peak_bytes = MAX(peak_bytes, MIN(seen_bytes, ledger.claimed_bytes));
        ledger.mark_bytes = MAX(ledger.mark_bytes, seen_bytes - unmapped_bytes);
    }
    high_water_bytes = mark_bytes;
    file_before_bytes = file_bytes;
    for EACH_SCOPE(scope) scope->own_peak_bytes = MAX(scope->own_peak_bytes, peak_bytes);
    if (is_past_a_threshold(ledger.own_bytes + ledger.others_bytes)) ledger_recheck_others();
    if (peak_bytes + ledger.others_bytes >= ledger.alarm_bytes) {
        ledger.alarm_bytes = UNLIMITED;
        poller_wake();
    }
    return ledger.own_bytes + ledger.others_bytes;
}
