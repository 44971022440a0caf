#include "disguise.h"
#include "maps.h"
#include "protocol.h"
#include "special.h"

enum { LOADED_PATH, THREAD_NAME, EXECVE_PATH, OUR_ARGUMENTS };
enum { AUX_END = 0, AUX_LOADER_BASE = 7, AUX_EXECVE_PATH = 31 };

#define SET_NAME 15 /* of prctl */
#define TRAP_PERF 6 /* an si_code */
#define MOST_STACK_IN_ADVANCE (64UL << 20)
#define PRELOAD "LD_PRELOAD="

static HChar **environment; /* the one that the program started with */

/* Valgrind answers the program's opening of /proc/self/cmdline and auxv with these files. */
static void empty_file(Int fd)
{
    system_call(__NR_ftruncate, fd, 0, 0);
    VG_(lseek)(fd, 0, VKI_SEEK_SET);
}

/* Valgrind puts its own library first. Returns whether the program had the variable itself. */
static Bool remove_preload(HChar *variable)
{
    HChar *rest = VG_(strchr)(variable, ':');
    if (!rest)
        return False;
    HChar *value = variable + VG_(strlen)(PRELOAD);
    VG_(memmove)(value, rest + 1, VG_(strlen)(rest));
    return True;
}

/* Valgrind grows the first stack when it faults, and a program's own tracer would see each
 * SIGSEGV. Pages that are never touched cost nothing. */
static void grow_stack(ThreadId tid)
{
    SizeT size = VG_MIN(VG_(thread_get_stack_size)(tid), MOST_STACK_IN_ADVANCE);
    VG_(extend_stack)(tid, VG_(thread_get_stack_max)(tid) - size + 2 * VKI_PAGE_SIZE);
}

/* The stack has argc, the arguments, NULL, the environment, NULL, and the auxiliary vector. What
 * is kept moves down over what is not, so that the stack pointer stays aligned. */
void disguise_start(ThreadId tid)
{
    UWord *argc = (UWord *)VG_(get_SP)(tid);
    HChar **to = (HChar **)(argc + 1);
    HChar **from = to + OUR_ARGUMENTS;
    HChar *execve_path = to[EXECVE_PATH];

    system_call(__NR_prctl, SET_NAME, (Long)to[THREAD_NAME], 0);
    grow_stack(tid);
    first_stack = (Addr)argc;
    *argc -= OUR_ARGUMENTS;

    empty_file(VG_(cl_cmdline_fd));
    for (; *from; from++) {
        VG_(write)(VG_(cl_cmdline_fd), *from, VG_(strlen)(*from) + 1);
        *to++ = *from;
    }
    *to++ = *from++;

    environment = to;
    for (; *from; from++)
        if (!VG_STREQN(VG_(strlen)(PRELOAD), *from, PRELOAD) || remove_preload(*from))
            *to++ = *from;
    *to++ = *from++;

    empty_file(VG_(cl_auxv_fd));
    UWord *entry = (UWord *)to;
    for (const UWord *old = (const UWord *)from;; old += 2, entry += 2) {
        entry[0] = old[0];
        entry[1] = entry[0] == AUX_EXECVE_PATH ? (UWord)execve_path : old[1];
        VG_(write)(VG_(cl_auxv_fd), entry, 2 * sizeof(UWord));
        if (entry[0] == AUX_LOADER_BASE)
            loader_base = entry[1];
        if (entry[0] == AUX_END)
            break;
    }
}

void disguise_rename_variable(const HChar *variable, const HChar *name)
{
    for (HChar **one = environment; *one; one++)
        if (VG_(am_is_valid_for_client)((Addr)*one, 1, VKI_PROT_WRITE) && VG_STREQ(*one, variable))
            VG_(memcpy)(*one, name, VG_(strlen)(name));
}

/* The thread whose registers are those of a SIGTRAP handler that has yet to start. */
static ThreadId trapped = VG_INVALID_THREADID;

void disguise_finish_signal(void)
{
    if (trapped == VG_INVALID_THREADID)
        return;
    vki_siginfo_t *info = (vki_siginfo_t *)VG_(get_ThreadState)(trapped)->registers.guest_RSI;
    trapped = VG_INVALID_THREADID;
    if (!VG_(am_is_valid_for_client)((Addr)info, sizeof *info, VKI_PROT_WRITE))
        return; /* there was no room for the frame */
    if (info->si_code == VKI_SI_TKILL && info->si_errno == TRAP_MARK) {
        WrappedTrap wrapped = *(WrappedTrap *)info;
        VG_(memset)(&info->_sifields, 0, sizeof info->_sifields);
        VG_(memcpy)(&info->_sifields, wrapped.fields, sizeof wrapped.fields);
        info->si_code = TRAP_PERF;
        info->si_errno = 0;
    }
}

void disguise_before_signal(ThreadId tid, Int number)
{
    disguise_finish_signal();
    if (number == VKI_SIGTRAP)
        trapped = tid;
}
