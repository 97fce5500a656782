// Command driver lets the scenarios that every SDK must pass steer this one. tests/sdk/README.md
// has the protocol.
package main

import (
	"encoding/json"
	"io"
	"log"
	"os"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/status"

	muxd "muxd.example/go"
)

type fields = map[string]any

func main() {
	var d driver
	defer d.close()
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var c command
		if err := in.Decode(&c); err == io.EOF {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		answer, err := d.run(c)
		if err != nil {
			name := code.Code(status.Code(err)).String()
			answer = fields{"error": name, "retryable": muxd.IsRetryable(err), "message": err.Error()}
		}
		if err := out.Encode(answer); err != nil {
			log.Fatal(err)
		}
	}
}
