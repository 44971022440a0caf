# One instruction that completes, and one that does not.
    .globl _start
_start:
    xor %ecx, %ecx
    INSTRUCTION
    mov $60, %eax
    xor %edi, %edi
    syscall
