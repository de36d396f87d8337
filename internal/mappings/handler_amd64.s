#include "go_asm.h"
#include "textflag.h"

#define SEGV_ACCERR 2
#define SYS_write 1
#define siginfo_code 8
#define siginfo_addr 16

// func handlerAddress() uintptr
TEXT ·handlerAddress(SB), NOSPLIT, $0-8
	LEAQ handler<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET

// void handler(int signal, siginfo_t *info, void *context), with the arguments in DI, SI and DX.
// It changes only registers that a C function need not preserve.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	CMPL siginfo_code(SI), $SEGV_ACCERR
	JNE  forward
	MOVQ ·readOnly(SB), R8
	CALL explain<>(SB)
	MOVQ ·closed(SB), R8
	CALL explain<>(SB)

forward:
	MOVQ ·nextHandler(SB), AX
	JMP  AX

// explain writes the message of the region that was hit, if the *[]*region in R8 has it. It preserves DI, SI and DX.
TEXT explain<>(SB), NOSPLIT|NOFRAME, $0
	TESTQ R8, R8
	JZ    done
	MOVQ  8(R8), R9            // the slice's length
	MOVQ  0(R8), R8            // and its array
	MOVQ  siginfo_addr(SI), AX

next:
	DECQ R9
	JLT  done
	MOVQ (R8)(R9*8), CX
	CMPQ AX, region_start(CX)
	JCS  next
	CMPQ AX, region_end(CX)
	JCC  next

	MOVQ DI, R8
	MOVQ SI, R9
	MOVQ DX, R10
	MOVQ $2, DI
	MOVQ region_message(CX), SI
	MOVQ (region_message+8)(CX), DX
	MOVQ $SYS_write, AX
	SYSCALL
	MOVQ R8, DI
	MOVQ R9, SI
	MOVQ R10, DX

done:
	RET
