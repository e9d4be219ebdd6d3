# The least ELF library that glibc, musl and Go take for a vDSO. caplab only copies it.
.pushsection .rodata.caplab_vdso, "a"
.balign {page}
.globl caplab_vdso
.hidden caplab_vdso
caplab_vdso:
.Lbase:
.set .Lmonotonic, .Lbase + {page}
.set .Lwall_offset, .Lmonotonic + 8
.set .Lreadings_left, .Lmonotonic + 16

# The header: a shared object for x86-64, with two segments and no sections.
.byte 0x7f, 'E', 'L', 'F', 2, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0
.short 3, 62
.long 1
.quad 0, .Lsegments - .Lbase, 0
.long 0
.short 64, 56, 2, 64, 0, 0

# PT_LOAD and PT_DYNAMIC.
.Lsegments:
.long 1, 5
.quad 0, 0, 0, {page}, {page}, {page}
.long 2, 4
.quad .Ldynamic - .Lbase, .Ldynamic - .Lbase, .Ldynamic - .Lbase
.quad .Lsymbols - .Ldynamic, .Lsymbols - .Ldynamic, 8

.Ldynamic:
.quad 14, .Lname - .Lstrings                # DT_SONAME
.quad 4, .Lhash - .Lbase                    # DT_HASH
.quad 5, .Lstrings - .Lbase                 # DT_STRTAB
.quad 6, .Lsymbols - .Lbase                 # DT_SYMTAB
.quad 10, .Lstrings_end - .Lstrings         # DT_STRSZ
.quad 11, 24                                # DT_SYMENT
.quad 0x6ffffffc, .Lversions - .Lbase       # DT_VERDEF
.quad 0x6ffffffd, 1                         # DT_VERDEFNUM
.quad 0x6ffffff0, .Lsymbol_versions - .Lbase  # DT_VERSYM
.quad 0, 0

.macro caplab_function name, code
.long \name - .Lstrings
.byte 0x12, 0
.short 1
.quad \code - .Lbase, 0
.endm
.Lsymbols:
.quad 0, 0, 0
caplab_function .Lclock_gettime_name, .Lclock_gettime
caplab_function .Lgettimeofday_name, .Lgettimeofday
caplab_function .Ltime_name, .Ltime

# One bucket, whose chain has every symbol.
.Lhash:
.long 1, 4, 1
.long 0, 2, 3, 0

# Version 2 is LINUX_2.6, with that name's hash.
.Lversions:
.short 1, 0, 2, 1
.long 0x3ae75f6, 20, 0
.long .Lversion_name - .Lstrings, 0
.Lsymbol_versions:
.short 0, 2, 2, 2

.Lstrings: .byte 0
.Lname: .asciz "linux-vdso.so.1"
.Lversion_name: .asciz "LINUX_2.6"
.Lclock_gettime_name: .asciz "__vdso_clock_gettime"
.Lgettimeofday_name: .asciz "__vdso_gettimeofday"
.Ltime_name: .asciz "__vdso_time"
.Lstrings_end:

# Adds the monotonic time to %r8, and splits that into seconds in %rax and nanoseconds in %rdx.
# With no readings left, it makes the system call `number` instead.
.macro caplab_read number
    mov $\number, %eax
    decq .Lreadings_left(%rip)
    js .Lsystem_call
    mov .Lmonotonic(%rip), %rax
    add ${reading_nanos}, %rax
    mov %rax, .Lmonotonic(%rip)
    add %r8, %rax
    xor %edx, %edx
    mov $1000000000, %ecx
    div %rcx
.endm

.balign 16
.Lclock_gettime:
    mov $228, %eax
    cmp $7, %edi
    ja .Lsystem_call
    mov $0b00001100, %ecx                   # The clocks of CPU time.
    bt %edi, %ecx
    jc .Lsystem_call
    xor %r8d, %r8d
    mov $0b00100001, %ecx                   # The wall clocks.
    bt %edi, %ecx
    cmovc .Lwall_offset(%rip), %r8
    caplab_read 228
    mov %rax, (%rsi)
    mov %rdx, 8(%rsi)
    xor %eax, %eax
    ret

.Lgettimeofday:
    mov .Lwall_offset(%rip), %r8
    caplab_read 96
    test %rdi, %rdi
    jz 1f
    mov %rax, (%rdi)
    imul $274877907, %rdx, %rdx             # Divides by 1000.
    shr $38, %rdx
    mov %rdx, 8(%rdi)
1:  test %rsi, %rsi
    jz 2f
    movq $0, (%rsi)
2:  xor %eax, %eax
    ret

.Ltime:
    mov .Lwall_offset(%rip), %r8
    caplab_read 201
    test %rdi, %rdi
    jz 3f
    mov %rax, (%rdi)
3:  ret

.Lsystem_call:
    syscall
    ret

.balign {page}, 0
.popsection
