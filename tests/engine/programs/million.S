# Exactly 1,000,000 instructions, of which 499,998 are branches.
    .globl _start
_start:
    mov $499998, %ecx
1:  dec %ecx
    jnz 1b
    mov $60, %eax
    xor %edi, %edi
    syscall
