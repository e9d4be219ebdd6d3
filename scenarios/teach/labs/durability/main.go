// Appends each element to a file, and reads that file at every start.
package main

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
)

func load(file *os.File) []int {
	content, err := io.ReadAll(file)
	check(err)
	elements := []int{}
	// A record that was cut short lacks a bracket, so half of [12] is not taken for 1.
	for _, record := range regexp.MustCompile(`\[(\d+)\]`).FindAllSubmatch(content, -1) {
		element, err := strconv.Atoi(string(record[1]))
		check(err)
		elements = append(elements, element)
	}
	return elements
}

func main() {
	node := NewNode()
	file, err := os.OpenFile("elements", os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o644)
	check(err)
	elements := load(file)

	node.On("add", func(request Message) {
		element := request.Body.Int("element")
		_, err := fmt.Fprintf(file, "[%d]\n", element)
		check(err)
		elements = append(elements, element)
		node.Reply(request, Body{"type": "add_ok"})
	})

	node.On("read", func(request Message) {
		node.Reply(request, Body{"type": "read_ok", "value": elements})
	})

	node.Run()
}
