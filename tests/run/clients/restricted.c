/* Runs a command on a host that forbids one thing: restricted WHAT COMMAND... */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FAIL (SECCOMP_RET_ERRNO | EPERM)

static const struct { const char *name; unsigned call, action, spared_flags; } kinds[] = {
	{"perf_event_open", SYS_perf_event_open, FAIL, 0x55},
	/* A listener outranks this action, as it does a paranoid kernel, which checks flags first. */
	{"host-events", SYS_perf_event_open, SECCOMP_RET_TRACE, ~0u},
	{"namespaces", SYS_unshare, FAIL, 0x55},
	{"ptrace", SYS_ptrace, FAIL, 0x55},
	{"pidfd_getfd", SYS_pidfd_getfd, FAIL, 0x55},
};

int main(int argc, char **argv)
{
	int kind = 0;

	while (strcmp(kinds[kind].name, argv[1]))
		kind++;
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kinds[kind].call, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[4])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kinds[kind].spared_flags, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, kinds[kind].action),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = {sizeof code / sizeof *code, code};

	if (!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		execvp(argv[2], argv + 2);
	return perror("restricted"), 1;
}
