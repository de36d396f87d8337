#include "go_asm.h"
#include "textflag.h"

#define SEGV_ACCERR 2
#define SYS_write 64
#define siginfo_code 8
#define siginfo_addr 16

// func handlerAddress() uintptr
TEXT ·handlerAddress(SB), NOSPLIT, $0-8
	MOVD $handler<>(SB), R0
	MOVD R0, ret+0(FP)
	RET

// void handler(int signal, siginfo_t *info, void *context), with the arguments in R0, R1 and R2.
// It changes only registers that a C function need not preserve.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	MOVW siginfo_code(R1), R3
	CMP  $SEGV_ACCERR, R3
	BNE  forward
	MOVD LR, R12
	MOVD $·readOnly(SB), R3
	CALL explain<>(SB)
	MOVD $·closed(SB), R3
	CALL explain<>(SB)
	MOVD R12, LR

forward:
	MOVD $·nextHandler(SB), R3
	MOVD (R3), R3
	JMP  (R3)

// explain writes the message of the region that was hit, if the *list in R3 has it. It preserves R0, R1, R2 and R12.
TEXT explain<>(SB), NOSPLIT|NOFRAME, $0
	LDAR (R3), R3
	CBZ  R3, done
	MOVD 8(R3), R4            // the slice's length
	MOVD 0(R3), R3            // and its array
	MOVD siginfo_addr(R1), R5

next:
	CBZ  R4, done
	SUB  $1, R4
	MOVD (R3)(R4<<3), R6
	MOVD region_start(R6), R7
	CMP  R7, R5
	BLO  next
	MOVD region_end(R6), R7
	CMP  R7, R5
	BHS  next

	MOVD R0, R9
	MOVD R1, R10
	MOVD R2, R11
	MOVD $2, R0
	MOVD region_message(R6), R1
	MOVD (region_message+8)(R6), R2
	MOVD $SYS_write, R8
	SVC
	MOVD R9, R0
	MOVD R10, R1
	MOVD R11, R2

done:
	RET
