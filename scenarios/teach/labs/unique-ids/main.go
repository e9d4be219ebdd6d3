// Makes ids from the node's name and a count.
package main

import "fmt"

func main() {
	node := NewNode()
	count := 0

	node.On("generate", func(request Message) {
		count++
		node.Reply(request, Body{"type": "generate_ok", "id": fmt.Sprintf("%s-%d", node.ID, count)})
	})

	node.Run()
}
