/* The figures that the watchdog and the gate decide on, and how they are measured. */
#include "core.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define TRACKED_FROM_BYTES (2 * MIB)
#define TRACKED_COUNT 1024

Ledger ledger = {.system_line_bytes = NO_LINE};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int64_t high_water_bytes;

/* Large blocks that were granted but may not be resident yet, such as np.empty's. */
static struct {
    _Atomic(char *) start;
    size_t size_bytes;
} blocks[TRACKED_COUNT];
static atomic_int block_end;

void ledger_lock(void) { pthread_mutex_lock(&mutex); }
void ledger_unlock(void) { pthread_mutex_unlock(&mutex); }

/* For a forked child, where the lock may be held by a thread that does not exist. */
void ledger_reset(void) {
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    ledger = (Ledger){.system_line_bytes = NO_LINE};
    high_water_bytes = 0;
    untouched_clear();
}

int64_t slot_line(const Slot *slot) { return MIN(slot->line_bytes, ledger.system_line_bytes); }

static int64_t field_bytes(const char *status, const char *name) {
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

static int64_t use_in(const char *status) {
    return field_bytes(status, "\nRssAnon:") + field_bytes(status, "\nRssShmem:");
}

/* Workers that ended since the supervisor's last reading must not cause a refusal or a trip. */
void ledger_recheck_others(void) {
    int64_t most_bytes = 0;
    for (int index = 0; index < ledger.pid_count; index++) {
        char path[32];
        snprintf(path, sizeof path, "/proc/%d/status", ledger.pids[index]);
        most_bytes += use_in(read_status(path));
    }
    if (ledger.pid_count) ledger.others_bytes = MIN(ledger.others_bytes, most_bytes);
}

static bool is_past_a_line(int64_t used_bytes) {
    for (Slot *slot = ledger.slots; slot < ledger.slots + ledger.slot_end; slot++)
        if (slot->is_open && slot->is_stopping && used_bytes >= slot_line(slot)) return true;
    return false;
}

/* Read the use of the tree now, and bring each slot's peak up to date. Call it locked. */
int64_t ledger_measure(void) {
    const char *status = read_status("/proc/self/status");
    if (!*status) return ledger.own_bytes + ledger.others_bytes; /* out of descriptors */
    ledger.own_bytes = use_in(status);
    int64_t mark_bytes = field_bytes(status, "\nVmHWM:");
    int64_t file_bytes = field_bytes(status, "\nRssFile:");
    if (is_past_a_line(ledger.own_bytes + ledger.others_bytes)) ledger_recheck_others();
    int64_t used_bytes = ledger.own_bytes + ledger.others_bytes, peak_bytes = used_bytes;
    /* A block that came and went between two readings shows in the high-water mark. That also
       counts mapped files, so it is believed only as far as a request explains it. */
    if (mark_bytes > high_water_bytes) {
        int64_t seen_bytes = mark_bytes - file_bytes + ledger.others_bytes;
        peak_bytes = MAX(peak_bytes, MIN(seen_bytes, ledger.claimed_bytes));
    }
    high_water_bytes = mark_bytes;
    for (Slot *slot = ledger.slots; slot < ledger.slots + ledger.slot_end; slot++)
        slot->peak_bytes = MAX(slot->peak_bytes, peak_bytes);
    return used_bytes;
}

void untouched_add(void *block, size_t size_bytes) {
    if (!block || size_bytes < (size_t)TRACKED_FROM_BYTES) return;
    ledger_lock();
    int index = 0;
    while (index < block_end && blocks[index].start) index++;
    if (index < TRACKED_COUNT) {
        blocks[index].size_bytes = size_bytes;
        blocks[index].start = block;
        block_end = MAX(block_end, index + 1);
    }
    ledger_unlock();
}

/* On the path of every free, so it takes no lock. */
void untouched_remove(void *block) {
    for (int index = block_end - 1; block && index >= 0; index--) {
        char *expected = block;
        if (blocks[index].start == expected)
            atomic_compare_exchange_strong(&blocks[index].start, &expected, NULL);
    }
}

void untouched_clear(void) { block_end = 0; }

static int64_t absent_bytes(const char *block, size_t size_bytes) {
    static unsigned char is_resident[16 * KIB];
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE), absent_count = 0;
    uintptr_t page = ((uintptr_t)block + page_bytes - 1) / page_bytes;
    uintptr_t end = ((uintptr_t)block + size_bytes) / page_bytes;
    while (page < end) {
        size_t count = MIN(end - page, sizeof is_resident);
        if (mincore((void *)(page * page_bytes), count * page_bytes, is_resident)) return 0;
        for (size_t index = 0; index < count; index++) absent_count += !(is_resident[index] & 1);
        page += count;
    }
    return (int64_t)(absent_count * page_bytes);
}

/* What granted blocks may still add to the use. Asking the kernel takes time, so the answer is
   only an upper bound while that is within `spare_bytes`. Call it locked. */
int64_t untouched_bytes(int64_t spare_bytes) {
    int64_t total_bytes = 0;
    while (block_end && !blocks[block_end - 1].start) block_end--;
    for (int index = 0; index < block_end; index++)
        if (blocks[index].start) total_bytes += (int64_t)blocks[index].size_bytes;
    if (total_bytes <= spare_bytes && block_end < 32) return total_bytes;
    total_bytes = 0;
    for (int index = 0; index < block_end; index++) {
        char *start = blocks[index].start;
        int64_t missing_bytes = start ? absent_bytes(start, blocks[index].size_bytes) : 0;
        if (!missing_bytes) blocks[index].start = NULL;
        total_bytes += missing_bytes;
    }
    return total_bytes;
}
