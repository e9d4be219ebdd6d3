"""Appends each element to a file, and reads that file at every start."""

import re

from node import Message, Node

FILE = "elements"

node = Node()


def recover() -> set[int]:
    with open(FILE, "a+b") as file:
        file.seek(0)
        # A record that was cut short lacks a bracket, so half of [12] is not taken for 1.
        return {int(digits) for digits in re.findall(rb"\[(\d+)\]", file.read())}


def add(request: Message) -> None:
    element = request.body["element"]
    with open(FILE, "ab", buffering=0) as file:
        file.write(f"[{element}]\n".encode())
    elements.add(element)
    node.reply(request, {"type": "add_ok"})


def read(request: Message) -> None:
    node.reply(request, {"type": "read_ok", "value": sorted(elements)})


elements = recover()
node.on("add", add)
node.on("read", read)
node.run()
