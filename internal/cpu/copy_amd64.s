//go:build !race

#include "textflag.h"

// func repMovsb(dst, src *byte, bytes int)
TEXT ·repMovsb(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ bytes+16(FP), CX
	REP; MOVSB
	RET
