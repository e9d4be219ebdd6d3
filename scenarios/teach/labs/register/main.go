// The first node is the primary, and the others keep copies.
//
// They pass their requests on to it. If it does not answer, they use their copy.
package main

import "time"

const (
	keyDoesNotExist    = 20
	preconditionFailed = 22
)

var (
	node   = NewNode()
	values = map[int]int{}
)

// apply carries out a request on this node's values, and gives the answer.
func apply(body Body) Body {
	kind, key := body["type"], body.Int("key")
	value, exists := values[key]
	switch {
	case kind == "write":
		store(key, body.Int("value"))
		return Body{"type": "write_ok"}
	case !exists:
		return Body{"type": "error", "code": keyDoesNotExist}
	case kind == "read":
		return Body{"type": "read_ok", "value": value}
	case value != body.Int("from"):
		return Body{"type": "error", "code": preconditionFailed}
	default:
		store(key, body.Int("to"))
		return Body{"type": "cas_ok"}
	}
}

func store(key, value int) {
	values[key] = value
	for _, peer := range node.Peers {
		node.Send(peer, Body{"type": "copy", "key": key, "value": value})
	}
}

func serve(request Message) {
	primary := node.IDs[0]
	if node.ID == primary {
		node.Reply(request, apply(request.Body))
		return
	}
	node.Call(primary, request.Body, 500*time.Millisecond, func(answer Body) {
		if answer == nil {
			answer = apply(request.Body)
		}
		node.Reply(request, answer)
	})
}

func main() {
	node.On("read", serve)
	node.On("write", serve)
	node.On("cas", serve)
	node.On("copy", func(news Message) { values[news.Body.Int("key")] = news.Body.Int("value") })
	node.Run()
}
