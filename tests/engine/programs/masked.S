# A load and a store that each lie across two lines, with only the lanes in the first line on.
    .globl _start
_start:
    vpcmpeqd %xmm1, %xmm1, %xmm1    # which clears the upper half of ymm1
    vmaskmovps lines + 48(%rip), %ymm1, %ymm0
    vmaskmovps %ymm0, %ymm1, lines + 128 + 48(%rip)
    mov $60, %eax
    xor %edi, %edi
    syscall

    .bss
    .align 64
lines:
    .zero 4 * 64
