package agent

import (
	"os"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
)

// relayInput returns the read end of a pipe that carries the data of the Input frames. The controller sends at most
// wire.Window frames ahead of the pipe, so a rank that reads slowly also slows the source of the input.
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
				return // rank 0 has closed its input
			}
			controller.Send(wire.Frame{Kind: wire.InputAck})
		}
	}()
	return pair[0], nil
}
