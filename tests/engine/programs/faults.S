# Ten rounds of four faults in mid-block, which a handler steps over, and then one that is fatal.
# Instructions that complete: 10 + 10 * (7 + 4 * 4) + 6 + 3 = 249.
# Of those, loads: 10 * (1 + 4 * 2) + 1 = 91.
    .globl _start
_start:
    lea skipping(%rip), %rsi
    mov $13, %eax           # rt_sigaction
    mov $11, %edi           # SIGSEGV
    xor %edx, %edx
    mov $8, %r10d
    syscall
    mov $13, %eax
    mov $8, %edi            # SIGFPE
    mov $640, %ebx
    syscall

    # Each instruction that faults is two bytes long.
1:  mov lines(%rbx), %rax
    mov (%rdx), %eax
    sub $64, %ebx           # it would run twice if the load waited until its result is used
    add %eax, %esi
    xor %eax, %eax
    jmp *(%rdx)             # its block's counts must not be added before it loads
    test %al, (%rdx)        # nothing uses its result
    xor %ecx, %ecx
    div %ecx                # nor this one's
    or %ebx, %ebx
    jg 1b

    lea default(%rip), %rsi
    mov $13, %eax
    mov $11, %edi
    xor %edx, %edx
    mov $8, %r10d
    syscall
    nop
    mov lines(%rip), %rax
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
    .align 64
lines:
    .zero 11 * 64
