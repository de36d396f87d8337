//go:build race

package race

import (
	"runtime"
	"unsafe"
)

// ReadBuffer shows the detector a read of b, such as one that the kernel or another process makes.
func ReadBuffer(b []byte) { runtime.RaceReadRange(unsafe.Pointer(unsafe.SliceData(b)), len(b)) }

// WriteBuffer is ReadBuffer for a write.
func WriteBuffer(b []byte) { runtime.RaceWriteRange(unsafe.Pointer(unsafe.SliceData(b)), len(b)) }
