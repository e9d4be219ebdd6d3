// Messages and timers for a node. Your own code goes into main.go.
//
// A message is a line of JSON on standard input or output, so print only with the package log,
// whose lines the report shows. One handler or timer runs at a time: none needs a lock, and none
// should sleep.

package main

import (
	"encoding/json"
	"io"
	"log"
	"os"
	"time"
)

const notSupported = 10

// Body is a JSON object. The numbers in one that was received are float64; see Int and Decode.
type Body map[string]any

// Decode copies a field into what target points to, such as a []int or a struct.
func (body Body) Decode(field string, target any) {
	text, err := json.Marshal(body[field])
	check(err)
	check(json.Unmarshal(text, target))
}

// Int gives a field that is a whole number.
func (body Body) Int(field string) (value int) {
	body.Decode(field, &value)
	return value
}

func (body Body) with(field string, value any) Body {
	copied := Body{}
	for name, it := range body {
		copied[name] = it
	}
	copied[field] = value
	return copied
}

type Message struct {
	Src  string `json:"src"`
	Dest string `json:"dest"`
	Body Body   `json:"body"`
}

type Node struct {
	// These three are empty until init has come, which is before any other message.
	ID    string
	IDs   []string // All nodes, in the same order everywhere.
	Peers []string // All but this one.

	handlers map[string]func(Message)
	calls    map[int]func(Body)
	lastCall int
	actions  chan func()
}

func NewNode() *Node {
	return &Node{
		handlers: map[string]func(Message){},
		calls:    map[int]func(Body){},
		actions:  make(chan func()),
	}
}

// On gives handler each message of this type. One for init need not reply.
func (node *Node) On(kind string, handler func(Message)) {
	node.handlers[kind] = handler
}

// Send sends a message once. Nothing tells whether it arrived.
func (node *Node) Send(dest string, body Body) {
	check(json.NewEncoder(os.Stdout).Encode(Message{node.ID, dest, body}))
}

// Reply answers a client's request, or another node's Call.
func (node *Node) Reply(request Message, body Body) {
	node.Send(request.Src, body.with("in_reply_to", request.Body.Int("msg_id")))
}

// Call sends a request once. The function gets the body of its reply, or nil after the timeout.
func (node *Node) Call(dest string, body Body, timeout time.Duration, then func(Body)) {
	node.lastCall++
	number := node.lastCall
	node.calls[number] = then
	node.Send(dest, body.with("msg_id", number))
	node.After(timeout, func() { node.endCall(number, nil) })
}

// After runs action once, when delay has passed.
func (node *Node) After(delay time.Duration, action func()) {
	time.AfterFunc(delay, func() { node.actions <- action })
}

// Every runs action again and again, one period apart.
func (node *Node) Every(period time.Duration, action func()) {
	node.After(period, func() {
		action()
		node.Every(period, action)
	})
}

// Run handles messages and timers until the input ends.
func (node *Node) Run() {
	go node.read()
	for action := <-node.actions; action != nil; action = <-node.actions {
		action()
	}
}

func (node *Node) read() {
	input := json.NewDecoder(os.Stdin)
	for {
		var message Message
		err := input.Decode(&message)
		if err == io.EOF {
			node.actions <- nil
			return
		}
		check(err)
		node.actions <- func() { node.receive(message) }
	}
}

func (node *Node) endCall(number int, answer Body) {
	if then := node.calls[number]; then != nil {
		delete(node.calls, number)
		then(answer)
	}
}

func (node *Node) receive(message Message) {
	body := message.Body
	kind, _ := body["type"].(string)
	handler := node.handlers[kind]
	switch {
	case body["in_reply_to"] != nil:
		node.endCall(body.Int("in_reply_to"), body)
	case kind == "init":
		body.Decode("node_id", &node.ID)
		body.Decode("node_ids", &node.IDs)
		for _, id := range node.IDs {
			if id != node.ID {
				node.Peers = append(node.Peers, id)
			}
		}
		if handler != nil {
			handler(message)
		}
		node.Reply(message, Body{"type": "init_ok"})
	case handler != nil:
		handler(message)
	default:
		text := "no handler for " + kind
		log.Print(text)
		if body["msg_id"] != nil {
			node.Reply(message, Body{"type": "error", "code": notSupported, "text": text})
		}
	}
}

// check stops the node at an error that it cannot go on from.
func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
