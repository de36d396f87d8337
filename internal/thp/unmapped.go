package thp

import "github.com/onecopy-hpc/onecopy/internal/procfile"

// UnmappedParts returns the memory of the huge pages' parts that their processes have given back. The kernel keeps such a page whole,
// and charged, until it is short of memory. No counter shows these parts, but they are all that the LRU lists of anonymous memory
// hold besides mapped private pages, shared memory and the swap cache. Locked pages and those of MADV_FREE make the result too low.
func UnmappedParts(listed, mapped, shmem, swapCache int64) int64 {
	return max(0, listed-mapped-shmem-swapCache)
}

// UnmappedPartsOfNode is UnmappedParts for the whole machine.
func UnmappedPartsOfNode(info procfile.Meminfo) int64 {
	return UnmappedParts(info.Sum("Active(anon)", "Inactive(anon)"), info.Sum("AnonPages"), info.Sum("Shmem"), info.Sum("SwapCached"))
}
