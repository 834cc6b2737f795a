/* The spill files. Call all of this locked, except for the check of a folder.
 *
 * A process writes to one file of its own, and may also map files that it has inherited. New data
 * always goes to the file's end, and a hole is punched where memory was freed. A fork still reads
 * the file as it was, so what it may map is neither overwritten nor punched while it lives.
 */
#include "spill.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#define MOST_LEFT_FREE_BYTES (1024 * MIB)
#define SHARE_LEFT_FREE 10 /* one part in this many of a small disk */
#define ZFS_SUPER_MAGIC 0x2fc12fc1

typedef struct {
    uint64_t inode, device; /* the inode is 0 while the entry is free */
    int descriptor;         /* -1 once the program has closed it */
    int64_t size_bytes;
} File;

static File files[32];  /* the first is unused, since 0 stands for no file */
static File fork_locks; /* an empty file, on which each fork locks the offsets that it may map */
static int own_file;
static int64_t shared_for_good_bytes;
static Address fork_token;
static Range freed[4096]; /* of the own file, and not punched yet */
static int freed_count;

atomic_bool files_have_freed;

/* A program may close descriptors that it does not know, and open others with their numbers. */
static int checked_descriptor(File *entry) {
    struct stat status;
    if (!entry->inode || SYS(fstat, entry->descriptor, &status) || status.st_ino != entry->inode ||
        status.st_dev != entry->device)
        entry->descriptor = -1;
    return entry->descriptor;
}

static int descriptor_of(int file) { return checked_descriptor(&files[file]); }

static File file_at(int descriptor) {
    struct stat status = {0};
    SYS(fstat, descriptor = moved_high(descriptor), &status);
    return (File){status.st_ino, status.st_dev, descriptor, 0};
}

/* Direct writes take no memory, and are on the disk when they return. */
static int create_in(const char *folder) {
    int flags = O_RDWR | O_EXCL | O_CLOEXEC;
    long descriptor = SYS(openat, AT_FDCWD, folder, flags | O_TMPFILE, 0600);
    if (descriptor == -EOPNOTSUPP) { /* overlayfs before Linux 6.10 */
        char name[64];
        long parent = SYS(openat, AT_FDCWD, folder, O_PATH | O_CLOEXEC);
        numbered_path(name, "memguard-spill-", now_ns(), "");
        descriptor = SYS(openat, parent, name, flags | O_CREAT, 0600);
        if (descriptor >= 0) SYS(unlinkat, parent, name);
        SYS(close, parent);
    }
    long error = descriptor < 0 ? 0 : SYS(fcntl, descriptor, F_SETFL, O_DIRECT);
    if (error) SYS(close, descriptor);
    return (int)(error ? error : descriptor);
}

/* An overlay may keep its files in RAM, where even a page that was written directly is resident. */
static bool keeps_pages_in_ram(int descriptor) {
    unsigned char is_resident = 1;
    long source = SYS(mmap, 0, page_bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    long written_bytes = SYS(pwrite64, descriptor, source, page_bytes, 0);
    SYS(mmap, source, page_bytes, PROT_READ, MAP_SHARED | MAP_FIXED, descriptor);
    if (written_bytes == page_bytes) SYS(mincore, source, page_bytes, &is_resident);
    SYS(munmap, source, page_bytes);
    return is_resident & 1;
}

EXPORTED const char *memguard_spill_check_folder(const char *folder) {
    struct statfs system;
    if (SYS(statfs, folder, &system)) return "it does not exist";
    uint32_t kind = (uint32_t)system.f_type;
    if (kind == TMPFS_MAGIC || kind == RAMFS_MAGIC) return "it is in RAM";
    if (kind == ZFS_SUPER_MAGIC) return "ZFS would keep the files in a cache of its own";
    if (kind != EXT4_SUPER_MAGIC && kind != XFS_SUPER_MAGIC && kind != BTRFS_SUPER_MAGIC &&
        kind != F2FS_SUPER_MAGIC && kind != OVERLAYFS_SUPER_MAGIC)
        return "it is not on a local disk with ext4, XFS, Btrfs or F2FS";
    int descriptor = create_in(folder);
    if (descriptor == -EINVAL) return "it is in RAM, or takes no direct writes";
    if (descriptor < 0) return "no file can be made there";
    bool is_in_ram = kind == OVERLAYFS_SUPER_MAGIC && keeps_pages_in_ram(descriptor);
    SYS(close, descriptor);
    return is_in_ram ? "it is in RAM, or full" : NULL;
}

/* Empty if none will do. The answer is kept, since a check makes a file. */
static const char *first_usable(const char *folders) {
    static char asked[4096], folder[4096];
    if (*folder && !strcmp(asked, folders)) return folder;
    strcpy(asked, folders);
    for (const char *end; *folders; folders = *end ? end + 1 : end) {
        end = strchrnul(folders, '\n');
        *(char *)mempcpy(folder, folders, (size_t)(end - folders)) = '\0';
        if (!memguard_spill_check_folder(folder)) return folder;
    }
    return strcpy(folder, "");
}

/* What may be written beside what is left free for others, or a negated errno. */
static int64_t free_on_disk_of(int descriptor) {
    struct statfs disk;
    long error = SYS(fstatfs, descriptor, &disk);
    if (error) return error;
    int64_t total_bytes = (int64_t)disk.f_blocks * disk.f_bsize;
    int64_t left_free_bytes = MIN(total_bytes / SHARE_LEFT_FREE, MOST_LEFT_FREE_BYTES);
    return MAX((int64_t)disk.f_bavail * disk.f_bsize - left_free_bytes, 0);
}

int64_t files_free_disk_bytes(const char *folders) {
    if (descriptor_of(own_file) >= 0) return MAX(free_on_disk_of(files[own_file].descriptor), 0);
    int descriptor = (int)SYS(openat, AT_FDCWD, first_usable(folders), O_PATH | O_CLOEXEC);
    int64_t free_bytes = free_on_disk_of(descriptor);
    SYS(close, descriptor);
    return MAX(free_bytes, 0);
}

/* The own file, or a negated errno. */
int files_open(const char *folders) {
    if (descriptor_of(own_file) >= 0) return own_file;
    int file = 1;
    while (file < COUNT_OF(files) && files[file].inode) file++;
    int descriptor = file < COUNT_OF(files) ? create_in(first_usable(folders)) : -EMFILE;
    if (descriptor < 0) return descriptor;
    files[file] = file_at(descriptor);
    SYS(close, checked_descriptor(&fork_locks));
    fork_locks = file_at((int)SYS(memfd_create, "memguard-forks", MFD_CLOEXEC));
    shared_for_good_bytes = freed_count = 0;
    return own_file = file;
}

int files_with_inode(uint64_t inode) {
    for (int file = 1; file < COUNT_OF(files); file++)
        if (files[file].inode == inode) return file;
    return 0;
}

bool files_may_overwrite(Range range) {
    struct flock fork_lock = {F_WRLCK, SEEK_SET, range.offset, range.end - range.start, 0};
    return range.file == own_file && range.offset >= shared_for_good_bytes &&
           descriptor_of(own_file) >= 0 &&
           !SYS(fcntl, checked_descriptor(&fork_locks), F_OFD_GETLK, &fork_lock) &&
           fork_lock.l_type == F_UNLCK;
}

/* The offset of a new extent, which takes no space yet, or a negated errno. */
int64_t files_extend(int file, int64_t size_bytes) {
    int64_t offset = files[file].size_bytes;
    long error = SYS(ftruncate, descriptor_of(file), offset + size_bytes);
    if (error) return error;
    files[file].size_bytes += size_bytes;
    return offset;
}

/* 0, or a negated errno. */
long files_write(int file, const void *source, int64_t size_bytes, int64_t offset) {
    int64_t free_bytes = free_on_disk_of(files[file].descriptor);
    if (free_bytes < size_bytes) return free_bytes < 0 ? free_bytes : -ENOSPC;
    long written_bytes = SYS(pwrite64, files[file].descriptor, source, size_bytes, offset);
    return written_bytes == size_bytes ? 0 : written_bytes < 0 ? written_bytes : -ENOSPC;
}

/* Between these two, writes only go to the cache. */
long files_begin_batch(int file) { return SYS(fcntl, files[file].descriptor, F_SETFL, 0); }

long files_end_batch(Range range) {
    int descriptor = files[range.file].descriptor;
    int steps = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    SYS(fcntl, descriptor, F_SETFL, O_DIRECT);
    return SYS(sync_file_range, descriptor, range.offset, range.end - range.start, steps);
}

/* Without MAP_NORESERVE the kernel would count it as RAM that is owed, and refuse a fork. */
long files_map(Range range) {
    long result = SYS(mmap, range.start, range.end - range.start, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, files[range.file].descriptor,
                      range.offset);
    if (is_error(result)) return result;
    files_release(range.start, range.end);
    ranges_add(&spilled, range);
    return 0;
}

static bool punch(Range range) {
    if (forking_count || !files_may_overwrite(range)) return false;
    SYS(fallocate, files[own_file].descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
        range.offset, range.end - range.start);
    return true;
}

/* These addresses no longer map a spill file. A punch is slow, so the monitor makes it. */
void files_release(Address start, Address end) {
    Range range;
    for (Address at = start; ranges_next(&spilled, at, end, &range); at = range.end) {
        files_have_freed = true;
        if (range.file != own_file) continue;
        if (freed_count < COUNT_OF(freed)) freed[freed_count++] = range;
        else punch(range);
    }
    ranges_remove(&spilled, start, end);
}

static bool is_unused(int file) {
    if (!files[file].inode) return false;
    for (int index = 0; index < spilled.count; index++)
        if (spilled.items[index].file == file) return false;
    return true;
}

bool files_can_return_space(void) {
    bool can = false;
    for (int file = 1; file < COUNT_OF(files); file++) can |= is_unused(file);
    for (int index = 0; index < freed_count && !can; index++)
        can = files_may_overwrite(freed[index]);
    return can && !forking_count;
}

void files_return_space(void) {
    if (forking_count) return;
    for (int file = 1; file < COUNT_OF(files); file++) {
        if (!is_unused(file)) continue;
        SYS(close, descriptor_of(file));
        files[file].inode = 0;
        if (file == own_file) own_file = freed_count = 0;
    }
    if (!own_file) SYS(close, checked_descriptor(&fork_locks));
    int kept_count = 0;
    for (int index = 0; index < freed_count; index++)
        if (!punch(freed[index])) freed[kept_count++] = freed[index];
    files_have_freed = (freed_count = kept_count);
}

/* The kernel caches in aligned runs of pages, and reads ahead into the holes around a range. */
static Range with_surroundings(Range range) {
    int64_t from = ROUND_DOWN(range.offset, PIECE_BYTES);
    int64_t to = ROUND_UP(range.offset + range.end - range.start, PIECE_BYTES);
    return (Range){0, to - from, from, range.file};
}

/* Pages that some process has mapped stay. NULL stands for all of every file. */
void files_drop_cache(const Range *range) {
    Range wide = range ? with_surroundings(*range) : (Range){0};
    for (int file = 1; file < COUNT_OF(files); file++)
        if (files[file].inode && (!range || file == range->file))
            SYS(fadvise64, descriptor_of(file), wide.offset, wide.end, POSIX_FADV_DONTNEED);
}

static int64_t cached_in(int descriptor, int64_t offset, int64_t size_bytes) {
    static unsigned char is_resident[64 * MOST_PIECE_PAGES];
    int64_t count = 0, step_bytes = (int64_t)sizeof is_resident * page_bytes;
    for (int64_t done_bytes = 0; done_bytes < size_bytes; done_bytes += step_bytes) {
        int64_t view_bytes = MIN(step_bytes, size_bytes - done_bytes);
        long view =
            SYS(mmap, 0, view_bytes, PROT_NONE, MAP_SHARED, descriptor, offset + done_bytes);
        if (is_error(view)) break;
        if (!SYS(mincore, view, view_bytes, is_resident))
            for (int64_t page = 0; page < view_bytes / page_bytes; page++)
                count += is_resident[page] & 1;
        SYS(munmap, view, view_bytes);
    }
    return count * page_bytes;
}

/* Mapped or not. */
Cached files_cached(void) {
    Cached cached = {0, -1};
    for (int file = 1; file < COUNT_OF(files); file++) {
        int64_t before_bytes = cached.all_bytes;
        int descriptor = descriptor_of(file);
        int64_t from = 0, to = 0;
        while (descriptor >= 0 && (from = SYS(lseek, descriptor, to, SEEK_DATA)) >= 0) {
            to = MIN(SYS(lseek, descriptor, from, SEEK_HOLE), files[file].size_bytes);
            if (to <= from) break;
            from = ROUND_DOWN(from, PIECE_BYTES), to = ROUND_UP(to, PIECE_BYTES);
            cached.all_bytes += cached_in(descriptor, from, to - from);
        }
        if (descriptor >= 0 && file != own_file)
            cached.inherited_bytes =
                MAX(cached.inherited_bytes, 0) + cached.all_bytes - before_bytes;
    }
    return cached;
}

int64_t files_disk_bytes(void) {
    struct stat status;
    return SYS(fstat, descriptor_of(own_file), &status) ? 0 : status.st_blocks * 512;
}

/* The child inherits a mapping of one page, and with it a lock on the file so far. That lasts until
   it and its own forks have ended, whatever descriptors they close. */
void files_before_fork(void) {
    if (!own_file) return;
    char path[64];
    int descriptor = checked_descriptor(&fork_locks);
    numbered_path(path, "/proc/thread-self/fd/", MAX(descriptor, 0), "");
    long reopened = descriptor < 0 ? -1 : SYS(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    struct flock fork_lock = {F_RDLCK, SEEK_SET, 0, files[own_file].size_bytes, 0};
    long token = SYS(mmap, 0, page_bytes, PROT_NONE, MAP_SHARED, reopened);
    fork_token = is_error(token) ? 0 : token;
    if (!fork_token || SYS(fcntl, reopened, F_OFD_SETLK, &fork_lock))
        shared_for_good_bytes = files[own_file].size_bytes;
    SYS(close, reopened);
}

void files_after_fork(void) {
    if (fork_token) SYS(munmap, fork_token, page_bytes);
    fork_token = 0;
}

/* In a forked child. */
void files_inherit(bool is_table_whole) {
    own_file = freed_count = 0;
    fork_token = 0;
    if (is_table_whole) return;
    owned.total_bytes = spilled.total_bytes = owned.count = spilled.count = 0;
    mappings_read(false);
    for (int index = 0; index < mappings.count; index++)
        if (mappings.items[index].range.file) ranges_add(&spilled, mappings.items[index].range);
}
