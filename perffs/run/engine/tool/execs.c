#include "execs.h"

#define LAST_SIGNAL 64

/* The exec that Valgrind is about to look at. */
static struct {
    ThreadId tid; /* VG_INVALID_THREADID if there is none */
    UInt number;
    UWord arguments[5];
} wanted;

void execs_before_call(ThreadId tid, UInt number, const UWord *arguments)
{
    Bool is_exec = number == __NR_execve || number == __NR_execveat;
    wanted.tid = is_exec ? tid : VG_INVALID_THREADID;
    wanted.number = number;
    VG_(memcpy)(wanted.arguments, arguments, is_exec ? sizeof wanted.arguments : 0);
}

/* What the new program inherits, and Valgrind only pretends to the old one. */
typedef struct {
    vki_sigset_t blocked;
    vki_sigaction_toK_t actions[LAST_SIGNAL + 1];
    struct vki_rlimit files, stack, data;
} Inheritance;

static Inheritance real_inheritance(void)
{
    Inheritance real;
    VG_(sigprocmask)(VKI_SIG_SETMASK, NULL, &real.blocked);
    for (Int number = 1; number <= LAST_SIGNAL; number++)
        VG_(sigaction)(number, NULL, &real.actions[number]);
    VG_(getrlimit)(VKI_RLIMIT_NOFILE, &real.files);
    VG_(getrlimit)(VKI_RLIMIT_STACK, &real.stack);
    VG_(getrlimit)(VKI_RLIMIT_DATA, &real.data);
    return real;
}

/* Only soft limits are passed on, since a hard one could not be raised again. */
static Inheritance programs_inheritance(ThreadId tid, const Inheritance *real)
{
    Inheritance own = *real;
    VG_(do_sys_sigprocmask)(tid, VKI_SIG_SETMASK, NULL, &own.blocked);
    for (Int number = 1; number <= LAST_SIGNAL; number++) {
        vki_sigaction_fromK_t action = {0};
        VG_(do_sys_sigaction)(number, NULL, &action);
        /* Valgrind's handlers must not run now. That of a blocked signal can stay until the exec
         * resets it: to do so earlier would discard a pending SIGCHLD. */
        if (action.ksa_handler == VKI_SIG_IGN)
            own.actions[number].ksa_handler = VKI_SIG_IGN;
        else if (!VG_(sigismember)(&own.blocked, number))
            own.actions[number].ksa_handler = VKI_SIG_DFL;
    }
    own.files.rlim_cur = VG_(fd_soft_limit);
    own.stack.rlim_cur = VG_(client_rlimit_stack).rlim_cur;
    own.data.rlim_cur = VG_(client_rlimit_data).rlim_cur;
    return own;
}

static void change_actions_and_limits(const Inheritance *from, const Inheritance *to)
{
    for (Int number = 1; number <= LAST_SIGNAL; number++)
        if (from->actions[number].ksa_handler != to->actions[number].ksa_handler)
            VG_(sigaction)(number, &to->actions[number], NULL);
    VG_(setrlimit)(VKI_RLIMIT_NOFILE, &to->files);
    VG_(setrlimit)(VKI_RLIMIT_STACK, &to->stack);
    VG_(setrlimit)(VKI_RLIMIT_DATA, &to->data);
}

/* Returns the kernel's refusal. */
static SysRes execute(void)
{
    Inheritance real = real_inheritance(), own = programs_inheritance(wanted.tid, &real);
    const UWord *a = wanted.arguments;

    change_actions_and_limits(&real, &own);
    VG_(sigprocmask)(VKI_SIG_SETMASK, &own.blocked, NULL);
    SysRes refusal = VG_(do_syscall)(wanted.number, a[0], a[1], a[2], a[3], a[4], 0, 0, 0);
    VG_(sigprocmask)(VKI_SIG_SETMASK, &real.blocked, NULL);
    change_actions_and_limits(&own, &real);
    return refusal;
}

/* This is the last point at which Valgrind can still fail the program's exec. Its own check comes
 * first, so that a search of the path does not touch the signals. */
SysRes ORIGINAL(pre_exec_check)(const HChar *path, Int *fd, Bool allows_setuid);

SysRes WRAPPED(pre_exec_check)(const HChar *path, Int *fd, Bool allows_setuid)
{
    SysRes checked = ORIGINAL(pre_exec_check)(path, fd, allows_setuid);
    return sr_isError(checked) || wanted.tid == VG_INVALID_THREADID ? checked : execute();
}
