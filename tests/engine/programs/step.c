/* The oracle: runs a program on the real CPU, one instruction at a time, and prints rip, rax and
 * rcx before each. A string instruction with rep appears once for every round. */
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    pid_t child = fork();
    if (child == 0) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        execv(argv[1], argv + 1);
        _exit(127);
    }
    int status;
    while (waitpid(child, &status, 0) > 0 && WIFSTOPPED(status)) {
        struct user_regs_struct registers;
        if (WSTOPSIG(status) != SIGTRAP || ptrace(PTRACE_GETREGS, child, 0, &registers))
            return 1;
        printf("%llu %llu %llu\n", registers.rip, registers.rax, registers.rcx);
        ptrace(PTRACE_SINGLESTEP, child, 0, 0);
    }
    return !WIFEXITED(status) || WEXITSTATUS(status);
}
