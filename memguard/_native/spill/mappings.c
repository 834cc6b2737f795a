/* The process's mappings and pages, as the kernel lists them. Call all of this locked. */
#include "spill.h"

#define CAPACITY (1 << 16)
#define MOST_LINE_BYTES (8 * KIB)

Mappings mappings;

static int line_count;
static Mapping *last; /* the one that the lines of smaps are about, if it is kept */

static bool starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

static void parse_flags(const char *flags) {
    /* Locked; kept from forks, as memory that a device uses is; handled by userfaultfd; a stack. */
    static const char *const staying[] = {" lo", " dc", " wf", " um", " uw", " ui", " gd", " ht"};
    for (int index = 0; index < COUNT_OF(staying); index++)
        last->must_stay |= strstr(flags, staying[index]) != NULL;
    last->is_unreserved = strstr(flags, " nr") != NULL;
}

/* start-end permissions offset major:minor inode name */
static void parse_line(const char *at) {
    if (*at >= 'A' && *at <= 'Z') {
        if (last && starts_with(at, "VmFlags:")) parse_flags(at);
        return;
    }
    line_count++;
    last = NULL;
    Range range = {.start = parse_number(&at, 16)};
    at++;
    range.end = parse_number(&at, 16);
    bool is_private_data = starts_with(at, " rw-p");
    at += 5;
    range.offset = parse_number(&at, 16);
    at = strchr(at + 1, ' ');
    uint64_t inode = (uint64_t)parse_number(&at, 10);
    while (*at == ' ') at++;
    bool is_nvidia = strstr(at, "/dev/nvidia");
    bool is_device =
        starts_with(at, "/dev/") && !starts_with(at, "/dev/shm/") && !starts_with(at, "/dev/zero");
    mappings.has_nvidia |= is_nvidia;
    mappings.has_unknown_writer |=
        (is_device && !is_nvidia) || strstr(at, "[io_uring]") || starts_with(at, "/[aio]");
    bool is_heap = !strcmp(at, "[heap]");
    bool is_anonymous = !inode && (!*at || is_heap || starts_with(at, "[anon:"));
    if (inode && strstr(at, " (deleted)")) range.file = files_with_inode(inode);
    if (is_private_data && (is_anonymous || range.file) && mappings.count < CAPACITY) {
        last = &mappings.items[mappings.count++];
        *last = (Mapping){.range = range, .is_heap = is_heap};
    }
}

static int64_t most_mapping_count(void) {
    char text[32];
    const char *at = read_text("/proc/sys/vm/max_map_count", text, sizeof text);
    return *at ? MIN(parse_number(&at, 10), CAPACITY) : CAPACITY;
}

/* The flags cost a walk over every page, at about 10 ms a GiB. */
bool mappings_read(bool with_flags) {
    static Mapping items[CAPACITY];
    static char text[4 * MOST_LINE_BYTES];
    const char *path = with_flags ? "/proc/thread-self/smaps" : "/proc/thread-self/maps";
    long descriptor = SYS(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC), held_bytes = 0, count;
    mappings = (Mappings){.items = items};
    line_count = 0;
    if (descriptor < 0) return false;
    while ((count = SYS(read, descriptor, text + held_bytes, sizeof text - (size_t)held_bytes)) >
           0) {
        char *line = text, *end = text + held_bytes + count;
        for (char *line_end; (line_end = memchr(line, '\n', (size_t)(end - line)));) {
            *line_end = '\0';
            parse_line(line);
            line = line_end + 1;
        }
        memmove(text, line, (size_t)(held_bytes = end - line));
    }
    SYS(close, descriptor);
    mappings.has_room = line_count < most_mapping_count() * 2 / 3;
    return !count && !held_bytes && mappings.count < CAPACITY;
}

int pagemap_open(void) {
    return (int)SYS(openat, AT_FDCWD, "/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);
}

/* For at most one piece. */
bool pagemap_read(int pagemap, Address start, Address end, uint64_t entries[MOST_PIECE_PAGES]) {
    int64_t size_bytes = (end - start) / page_bytes * 8;
    return SYS(pread64, pagemap, entries, size_bytes, start / page_bytes * 8) == size_bytes;
}
