"""The first node keeps the counter, and the others pass their requests on to it."""

from node import Message, Node

TIMED_OUT = {"type": "error", "code": 0, "text": "the keeper did not answer"}

node = Node()
total = 0


def serve(request: Message) -> None:
    global total
    keeper = node.ids[0]
    if node.id != keeper:
        node.call(
            keeper, request.body, 500, lambda answer: node.reply(request, answer or TIMED_OUT)
        )
    elif request.body["type"] == "add":
        total += request.body["delta"]
        node.reply(request, {"type": "add_ok"})
    else:
        node.reply(request, {"type": "read_ok", "value": total})


node.on("add", serve)
node.on("read", serve)
node.run()
