# Ten rounds of a fault in mid-block that a handler steps over, and then one that is fatal.
# 6 + 1 + 10 * (2 + 2 + 2 + 2) + 6 + 3 = 96 instructions complete, and 10 * 3 + 1 = 31 of them load.
    .globl _start
_start:
    lea skipping(%rip), %rsi
    mov $13, %eax           # rt_sigaction
    mov $11, %edi           # SIGSEGV
    xor %edx, %edx
    mov $8, %r10d
    syscall
    mov $10, %ebx
1:  mov (%rsp), %rax
    nop
    mov (%rdx), %eax        # two bytes long
    sub $1, %ebx
    jnz 1b

    lea default(%rip), %rsi
    mov $13, %eax
    mov $11, %edi
    xor %edx, %edx
    mov $8, %r10d
    syscall
    nop
    mov (%rsp), %rax
    nop
    mov %eax, (%rdx)

handler:
    addq $2, 168(%rdx)      # the rip of its ucontext
    ret
restorer:
    mov $15, %eax           # rt_sigreturn
    syscall

    .data
skipping:
    .quad handler, 0x04000004, restorer, 0  # SA_RESTORER | SA_SIGINFO
default:
    .quad 0, 0, 0, 0
