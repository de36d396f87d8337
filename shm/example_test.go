package shm_test

import (
	"context"
	"fmt"
	"log"

	"github.com/onecopy-hpc/onecopy/shm"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// One process fills a segment and offers it. Any other that is told the address can read it.
func Example() {
	ctx := context.Background()

	segment := must(shm.Create("greeting", 5))
	defer segment.Close()
	data := must(segment.Map(shm.ReadWrite))
	must(segment.Reserve(ctx, 0, segment.Size(), shm.HugePagesPreferred))
	copy(data, "hello")
	offer := must(segment.Offer())
	defer offer.Close()

	// In the other process:
	fetched := must(shm.Fetch(ctx, offer.Address()))
	defer fetched.Close()
	fmt.Printf("%s\n", must(fetched.Map(shm.ReadOnly)))
	// Output: hello
}
