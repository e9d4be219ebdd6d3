// Passes each message on to every other node, once.
package main

var (
	node     = NewNode()
	messages = []int{}
	isKnown  = map[int]bool{}
)

func remember(message int) {
	if !isKnown[message] {
		isKnown[message] = true
		messages = append(messages, message)
	}
}

func broadcast(request Message) {
	message := request.Body.Int("message")
	remember(message)
	for _, peer := range node.Peers {
		node.Send(peer, Body{"type": "gossip", "messages": []int{message}})
	}
	node.Reply(request, Body{"type": "broadcast_ok"})
}

func gossip(news Message) {
	var heard []int
	news.Body.Decode("messages", &heard)
	for _, message := range heard {
		remember(message)
	}
}

func read(request Message) {
	node.Reply(request, Body{"type": "read_ok", "messages": messages})
}

func main() {
	node.On("topology", func(request Message) { node.Reply(request, Body{"type": "topology_ok"}) })
	node.On("broadcast", broadcast)
	node.On("gossip", gossip)
	node.On("read", read)
	node.Run()
}
