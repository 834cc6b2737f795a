/* Finds the pages that a device has pinned, as after cudaHostRegister, and so must not move.
 *
 * The kernel does not list them. But from Linux 5.12 a fork gets its own copy of a pinned page at
 * once, where it shares all others. Call it locked, with all threads paused.
 */
#include "spill.h"

#include <sys/prctl.h>
#include <sys/utsname.h>
#include <sys/wait.h>

static bool forks_copy_pinned_pages(void) {
    struct utsname system = {0};
    SYS(uname, &system);
    const char *at = system.release;
    int64_t major = parse_number(&at, 10);
    at++;
    return major * 1000 + parse_number(&at, 10) >= 5012;
}

static bool disown_exclusive_pages(Range range, int pagemap) {
    static uint64_t entries[MOST_PIECE_PAGES];
    for (Range part; ranges_next(&owned, range.start, range.end, &part); range.start = part.end) {
        part.end = MIN(part.end, part.start + PIECE_BYTES);
        if (!pagemap_read(pagemap, part.start, part.end, entries)) return false;
        for (int64_t page = 0; page < (part.end - part.start) / page_bytes; page++)
            if (PAGE_IS_EXCLUSIVE(entries[page]) && !PAGE_IS_OF_FILE(entries[page]))
                ranges_remove(&owned, part.start + page * page_bytes,
                              part.start + (page + 1) * page_bytes);
    }
    return true;
}

/* False if some may be left. `mappings` must be up to date. */
bool pins_disown(int pagemap) {
    static char status[64 * KIB];
    if (mappings.has_unknown_writer) return false;
    read_text("/proc/thread-self/status", status, sizeof status);
    if (!mappings.has_nvidia && !field_bytes(status, "\nVmPin:")) return true;
    /* It signals no one when it ends, so the program's own waits do not see it. */
    long child = forks_copy_pinned_pages() ? SYS(clone, 0) : -ENOSYS;
    if (!child) {
        SYS(prctl, PR_SET_PDEATHSIG, SIGKILL);
        while (SYS(getppid, 0) == own_pid) sleep_ns(SECOND);
        SYS(exit_group, 0);
    }
    if (child < 0) return false;
    bool is_done = true;
    for (int index = 0; index < mappings.count; index++)
        is_done &= disown_exclusive_pages(mappings.items[index].range, pagemap);
    SYS(kill, child, SIGKILL);
    SYS(wait4, child, NULL, __WALL);
    return is_done;
}
