// The first node keeps the counter, and the others pass their requests on to it.
package main

import "time"

var (
	node  = NewNode()
	total = 0
)

func serve(request Message) {
	keeper := node.IDs[0]
	switch {
	case node.ID != keeper:
		node.Call(keeper, request.Body, 500*time.Millisecond, func(answer Body) {
			if answer == nil {
				answer = Body{"type": "error", "code": 0, "text": "the keeper did not answer"}
			}
			node.Reply(request, answer)
		})
	case request.Body["type"] == "add":
		total += request.Body.Int("delta")
		node.Reply(request, Body{"type": "add_ok"})
	default:
		node.Reply(request, Body{"type": "read_ok", "value": total})
	}
}

func main() {
	node.On("add", serve)
	node.On("read", serve)
	node.Run()
}
