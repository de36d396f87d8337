#include "go_asm.h"
#include "textflag.h"

// KERNEL is the loop for one instruction: DI = SI op DX, 128 bytes at a time.
#define KERNEL(number, op, loop, next) \
	CMPQ R8, number       \
	JNE  next             \
	PCALIGN $32           \
loop:                         \
	VMOVDQU (SI), Y0      \
	VMOVDQU 32(SI), Y1    \
	VMOVDQU 64(SI), Y2    \
	VMOVDQU 96(SI), Y3    \
	op      (DX), Y0, Y0   \
	op      32(DX), Y1, Y1 \
	op      64(DX), Y2, Y2 \
	op      96(DX), Y3, Y3 \
	VMOVDQU Y0, (DI)      \
	VMOVDQU Y1, 32(DI)    \
	VMOVDQU Y2, 64(DI)    \
	VMOVDQU Y3, 96(DI)    \
	ADDQ    $128, SI      \
	ADDQ    $128, DX      \
	ADDQ    $128, DI      \
	SUBQ    $128, CX      \
	JNZ     loop          \
next:

// FLOAT_MIN is the loop for Go's min of floats, 32 bytes at a time, with the compiler's sequence of instructions:
// one minimum alone would lose a NaN or a negative zero. The bits of flip are inverted in the operands and the result,
// and the sign bits make it Go's max.
#define FLOAT_MIN(number, op, flip, loop, next) \
	CMPQ         R8, number   \
	JNE          next         \
	MOVQ         flip, AX     \
	VMOVQ        AX, X3       \
	VPBROADCASTQ X3, Y3       \
	PCALIGN      $32          \
loop:                             \
	VPXOR        (SI), Y3, Y0 \
	VPXOR        (DX), Y3, Y1 \
	op           Y1, Y0, Y1   \
	op           Y0, Y1, Y0   \
	VPOR         Y0, Y1, Y0   \
	VPXOR        Y0, Y3, Y0   \
	VMOVDQU      Y0, (DI)     \
	ADDQ         $32, SI      \
	ADDQ         $32, DX      \
	ADDQ         $32, DI      \
	SUBQ         $32, CX      \
	JNZ          loop         \
next:

// func runKernel(k kernel, dst, a, b *byte, bytes int)
TEXT ·runKernel(SB), NOSPLIT, $0-40
	MOVQ k+0(FP), R8
	MOVQ dst+8(FP), DI
	MOVQ a+16(FP), SI
	MOVQ b+24(FP), DX
	MOVQ bytes+32(FP), CX
	KERNEL($const_addFloat32, VADDPS, loop1, next1)
	KERNEL($const_addFloat64, VADDPD, loop2, next2)
	KERNEL($const_mulFloat32, VMULPS, loop3, next3)
	KERNEL($const_mulFloat64, VMULPD, loop4, next4)
	KERNEL($const_addInt8, VPADDB, loop5, next5)
	KERNEL($const_addInt16, VPADDW, loop6, next6)
	KERNEL($const_addInt32, VPADDD, loop7, next7)
	KERNEL($const_addInt64, VPADDQ, loop8, next8)
	KERNEL($const_minInt32, VPMINSD, loop9, next9)
	KERNEL($const_maxInt32, VPMAXSD, loop10, next10)
	KERNEL($const_and, VPAND, loop11, next11)
	KERNEL($const_or, VPOR, loop12, next12)
	KERNEL($const_xor, VPXOR, loop13, next13)
	FLOAT_MIN($const_minFloat32, VMINPS, $0, loop14, next14)
	FLOAT_MIN($const_minFloat64, VMINPD, $0, loop15, next15)
	FLOAT_MIN($const_maxFloat32, VMINPS, $0x8000000080000000, loop16, next16)
	FLOAT_MIN($const_maxFloat64, VMINPD, $0x8000000000000000, loop17, next17)
	VZEROUPPER
	RET
