/* Runs a command on a host that forbids or lacks things: restricted WHAT[,WHAT...] COMMAND... */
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
#define WAIT_KILLABLE_RECV 32

/* The action is taken unless (argument & mask) == spared. */
static const struct kind { const char *name; unsigned call, action, argument, mask, spared; } kinds[] = {
	{"perf_event_open", SYS_perf_event_open, FAIL, 0, 0, 1},
	/* A listener outranks this action, as it does a paranoid kernel, which checks flags first. */
	{"host-events", SYS_perf_event_open, SECCOMP_RET_TRACE, 4, ~0u, ~0u},
	{"namespaces", SYS_unshare, FAIL, 0, 0, 1},
	{"ptrace", SYS_ptrace, FAIL, 0, 0, 1},
	{"pidfd_getfd", SYS_pidfd_getfd, FAIL, 0, 0, 1},
	{"process_vm", SYS_process_vm_readv, FAIL, 0, 0, 1},
	{"process_vm", SYS_process_vm_writev, FAIL, 0, 0, 1},
#ifdef SYS_arch_prctl
	/* Of its requests, only ARCH_GET_CPUID and ARCH_SET_CPUID have this bit. */
	{"cpuid-faulting", SYS_arch_prctl, SECCOMP_RET_ERRNO | ENODEV, 0, 0x10, 0},
#endif
	/* Linux before 5.19 */
	{"killable-waits", SYS_seccomp, SECCOMP_RET_ERRNO | EINVAL, 1, WAIT_KILLABLE_RECV, 0},
};

static int forbid(const struct kind *kind)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kind->call, 0, 4),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + 8 * kind->argument),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, kind->mask),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kind->spared, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, kind->action),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = {sizeof code / sizeof *code, code};

	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

int main(int argc, char **argv)
{
	for (char *name = strtok(argv[1], ","); name; name = strtok(NULL, ",")) {
		int known = 0;

		for (const struct kind *kind = kinds; kind < kinds + sizeof kinds / sizeof *kinds; kind++)
			if (!strcmp(kind->name, name) && (known = 1) && forbid(kind))
				return perror("restricted"), 1;
		if (!known)
			return fprintf(stderr, "restricted: what is %s?\n", name), 1;
	}
	execvp(argv[2], argv + 2);
	return perror("restricted"), 1;
}
