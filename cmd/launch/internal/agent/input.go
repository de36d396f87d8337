package agent

import (
	"os"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
)

// relayInput returns a descriptor that yields the data of the Input frames. The controller sends no more than
// wire.Window of them ahead of what the pipe has taken, so a rank that reads slowly slows the source.
func relayInput(controller *wire.Conn, input <-chan []byte) (int, error) {
	pair, err := pipe()
	if err != nil {
		return 0, err
	}
	go func() {
		file := os.NewFile(uintptr(pair[1]), "input")
		defer file.Close()
		for data := range input {
			if len(data) == 0 {
				return
			}
			if _, err := file.Write(data); err != nil {
				return // rank 0 wants no more
			}
			controller.Send(wire.Frame{Kind: wire.Taken})
		}
	}()
	return pair[0], nil
}
