/* What the engine uses of Valgrind's core. There is no libc here. */
#pragma once

#include "pub_tool_basics.h"
#include "pub_tool_vki.h"
#include "pub_tool_vkiscnums.h"
#include "pub_tool_aspacemgr.h"
#include "pub_tool_libcassert.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_libcproc.h"
#include "pub_tool_libcsignal.h"
#include "pub_tool_machine.h"
#include "pub_tool_mallocfree.h"
#include "pub_tool_options.h"
#include "pub_tool_threadstate.h"
#include "pub_tool_tooliface.h"
#include "libvex_guest_amd64.h"

/* These are in Valgrind's static libraries, and not in its public headers. */
extern VexControl vex_control;
extern IRSB *do_iropt_BB(IRSB *block, void *specialise, void *needs_precise_exceptions,
                         VexRegisterUpdates updates, Addr address, VexArch architecture);
extern void guest_amd64_spechelper(void);
extern Bool VG_(extend_stack)(ThreadId tid, Addr address);
extern Bool VG_(is_exiting)(ThreadId tid);
extern void VG_(poll_signals)(ThreadId tid);
extern void VG_(discard_translations)(Addr start, ULong length, const HChar *who);
extern SysRes VG_(am_mmap_anon_float_valgrind)(SizeT length);
extern SysRes VG_(am_shared_mmap_file_float_valgrind)(SizeT length, UInt prot, Int fd, Off64T at);
extern SysRes VG_(do_syscall)(UWord number, UWord, UWord, UWord, UWord, UWord, UWord, UWord, UWord);
extern Int VG_(sigaction)(Int number, const vki_sigaction_toK_t *to, vki_sigaction_fromK_t *old);
extern Int VG_(sigismember)(const vki_sigset_t *set, Int number);
extern SysRes VG_(do_sys_sigaction)(Int, const vki_sigaction_toK_t *to, vki_sigaction_fromK_t *old);
extern SysRes VG_(do_sys_sigprocmask)(ThreadId tid, Int how, vki_sigset_t *to, vki_sigset_t *old);
extern struct vki_rlimit VG_(client_rlimit_stack), VG_(client_rlimit_data);
extern Int VG_(safe_fd)(Int fd);
extern Int VG_(fd_soft_limit);
extern Int VG_(cl_cmdline_fd);
extern Int VG_(cl_auxv_fd);
extern Addr VG_(brk_base);

/* How the core's structure of that name begins. thread_begins checks it. */
typedef struct {
    ThreadId tid;
    Int status, exit_reason;
    _Alignas(16) VexGuestAMD64State registers, shadow_registers;
} ThreadState;

extern ThreadState *VG_(get_ThreadState)(ThreadId tid);

/* The linker sends the core's calls of a function to WRAPPED(it); build.py lists them. */
#define WRAPPED(name) __wrap_vgPlain_##name
#define ORIGINAL(name) __real_vgPlain_##name

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* A system call of the engine's own. A negative result is an errno. */
static inline Long system_call(Long number, Long first, Long second, Long third)
{
    Long result;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(number), "D"(first), "S"(second), "d"(third)
                     : "rcx", "r11", "memory");
    return result;
}
