# Loads from 16 lines in each of four sets, at random. Some are megabytes apart.
    .globl _start
_start:
    mov $1, %eax
    mov $20000, %ecx
1:  imul $1103515245, %eax, %eax
    add $12345, %eax
    mov %eax, %edx
    shr $10, %edx
    and $0x3030c0, %edx
    mov area(%rdx), %bl
    loop 1b
    mov $60, %eax
    xor %edi, %edi
    syscall

    .bss
    .align 4096
area:
    .zero 4 << 20
