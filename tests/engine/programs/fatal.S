# One instruction that completes, and one that does not.
    .globl _start
_start:
    mov (%rsp), %ecx        # argc, which is 1; other registers start as 0
    INSTRUCTION
    mov $60, %eax
    xor %edi, %edi
    syscall
