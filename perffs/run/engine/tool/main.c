/* A software PMU, as a Valgrind tool for x86-64. protocol.py says what it does for the daemon.
 *
 *   instrument.c   adds counting to the program's code; decode.c tells it what is there
 *   modes.c        how much it has to add
 *   counts.c       the counts and limits that this code works on; shadow.h says where
 *   faults.c       keeps faults exact, and the counts of the blocks that they cut short
 *   caches.c       the model of the caches; accesses.c feeds it
 *   predictor.c    the model of the branch predictor
 *   branches.c     the latest taken branches
 *   special.c      cpuid, rdpmc and privileged instructions
 *   repeats.c      a short cut through rep movs and rep stos
 *   thread.c       what happens between runs of the program's code: requests, alarms, signals
 *   record.c       what an alarm writes down
 *   link.c         calls to the daemon, and the memory shared with it
 *   disguise.c     hides Valgrind from the program, with maps.c and execs.c
 *   remarks.c      what Valgrind says when it gives up
 */
#include "disguise.h"
#include "execs.h"
#include "instrument.h"
#include "link.h"
#include "maps.h"
#include "remarks.h"
#include "special.h"
#include "thread.h"

/* Reading debug information would double the time to start, and we print no symbols. */
ULong WRAPPED(di_notify_mmap)(Addr address, Bool may_be_valgrinds, Int fd)
{
    return 0;
}

/* The core insists on a variable from the launcher that we do without. This way the process's
 * environment is exactly the program's. */
HChar *ORIGINAL(getenv)(const HChar *name);

HChar *WRAPPED(getenv)(const HChar *name)
{
    static HChar launcher[] = "perffs";
    return VG_STREQ(name, "VALGRIND_LAUNCHER") ? launcher : ORIGINAL(getenv)(name);
}

/* The core makes two temporary files at its start, and unlinks them at once. In memory, they
 * need no writable TMPDIR. */
Int WRAPPED(mkstemp)(const HChar *part_of_name, HChar *path)
{
    path[0] = '\0';
    Long fd = system_call(__NR_memfd_create, (Long)part_of_name, 0, 0);
    return fd < 0 ? -1 : VG_(safe_fd)(fd);
}

Int ORIGINAL(unlink)(const HChar *path);

Int WRAPPED(unlink)(const HChar *path)
{
    return path[0] ? ORIGINAL(unlink)(path) : 0;
}

static Bool take_option(const HChar *option)
{
    return VG_INT_CLO(option, "--slot-fd", link_given_fd);
}

static void before_first_instruction(ThreadId tid)
{
    static Bool started;
    if (!started)
        disguise_start(tid);
    started = True;
    thread_begins(tid);
}

static void before_code(ThreadId tid, ULong blocks)
{
    disguise_finish_signal();
    thread_enters_code(tid, blocks);
}

static void before_signal(ThreadId tid, Int number, Bool on_own_stack)
{
    thread_gets_signal(tid);
    disguise_before_signal(tid, number);
}

static void before_system_call(ThreadId tid, UInt number, UWord *arguments, UInt count)
{
    remarks_forget();
    execs_before_call(tid, number, arguments);
}

static void after_system_call(ThreadId tid, UInt number, UWord *arguments, UInt count,
                              SysRes result)
{
    if ((number == __NR_open || number == __NR_openat) && !sr_isError(result))
        maps_after_open((const HChar *)arguments[number == __NR_openat], sr_Res(result));
    thread_returns_from_call(tid);
}

static void nothing(void)
{
}

static void at_exit(Int status)
{
}

static void describe_tool(void)
{
    VG_(details_name)("perffs");
    VG_(details_version)(NULL);
    VG_(details_description)("a software PMU");
    VG_(details_copyright_author)("");
    VG_(details_bug_reports_to)("the perffs project");

    VG_(basic_tool_funcs)(nothing, instrument, at_exit);
    VG_(needs_command_line_options)(take_option, nothing, nothing);
    VG_(needs_syscall_wrapper)(before_system_call, after_system_call);
    VG_(track_pre_thread_first_insn)(before_first_instruction);
    VG_(track_pre_thread_ll_exit)(thread_ends);
    VG_(track_start_client_code)(before_code);
    VG_(track_stop_client_code)(thread_leaves_code);
    VG_(track_pre_deliver_signal)(before_signal);
    VG_(track_new_mem_mmap)(special_after_mapping);
    VG_(atfork)(NULL, NULL, thread_forked);

    /* We must see each block as the CPU would run it. Chasing a branch speculates on
     * instructions that may never run. */
    VG_(clo_vex_control).iropt_level = 0;
    VG_(clo_vex_control).iropt_unroll_thresh = 0;
    VG_(clo_vex_control).guest_chase = False;
}

VG_DETERMINE_INTERFACE_VERSION(describe_tool)
