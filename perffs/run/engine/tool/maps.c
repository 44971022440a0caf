#include "maps.h"

#define NAME_COLUMN 73 /* as in show_vma_header_prefix */
#define LONGEST_LINE (VKI_PATH_MAX + 128)

Addr first_stack;

static Bool names_own_maps(const HChar *path)
{
    HChar by_number[32];
    VG_(sprintf)(by_number, "/proc/%d/maps", VG_(getpid)());
    return VG_STREQ(path, "/proc/self/maps") || VG_STREQ(path, "/proc/thread-self/maps") ||
           VG_STREQ(path, by_number);
}

/* To the kernel, the heap and the stack that Valgrind made are anonymous memory. */
static const HChar *special_name(Addr start, Addr end)
{
    if (start <= first_stack && first_stack < end)
        return "[stack]";
    return start <= VG_(brk_base) && VG_(brk_base) < end ? "[heap]" : NULL;
}

/* The line comes without its newline, in a buffer with room to spare. */
static void copy_line(HChar *line, Int length, Int to)
{
    HChar *rest;
    Addr start = VG_(strtoull16)(line, &rest);
    Addr end = VG_(strtoull16)(rest + 1, &rest);
    const NSegment *segment = VG_(am_find_nsegment)(start);
    if (!segment || !(segment->kind & (SkAnonC | SkFileC | SkShmC)))
        return;

    const HChar *name = segment->kind == SkAnonC ? special_name(start, end) : NULL;
    if (name && length < NAME_COLUMN) {
        VG_(memcpy)(rest, " rw-p", 5);
        VG_(memset)(line + length, ' ', NAME_COLUMN - length);
        length = NAME_COLUMN + VG_(sprintf)(line + NAME_COLUMN, "%s", name);
    }
    line[length] = '\n';
    VG_(write)(to, line, length + 1);
}

static void copy_own_lines(Int from, Int to)
{
    static HChar piece[VKI_PAGE_SIZE], line[LONGEST_LINE + 1];
    Int length = 0, got;
    while ((got = VG_(read)(from, piece, sizeof piece)) > 0) {
        for (Int i = 0; i < got; i++) {
            if (piece[i] == '\n') {
                copy_line(line, length, to);
                length = 0;
            } else if (length < LONGEST_LINE) {
                line[length++] = piece[i];
            }
        }
    }
}

void maps_after_open(const HChar *path, Int fd)
{
    if (!names_own_maps(path))
        return;
    Long copy = system_call(__NR_memfd_create, (Long) "maps", 0, 0);
    if (copy < 0)
        return;
    copy_own_lines(fd, copy);
    VG_(lseek)(copy, 0, VKI_SEEK_SET);

    Long flags = system_call(__NR_fcntl, fd, VKI_F_GETFD, 0);
    VG_(dup2)(copy, fd);
    system_call(__NR_fcntl, fd, VKI_F_SETFD, flags);
    VG_(close)(copy);
}
