# Three instructions that both load and store.
    .globl _start
_start:
    lea source(%rip), %rsi
    lea target(%rip), %rdi
    movsq
    incq counter(%rip)
    mov $100, %ecx
    rep movsb
    mov $60, %eax
    xor %edi, %edi
    syscall

    .data
source:
    .zero 128
target:
    .zero 128
counter:
    .quad 0
