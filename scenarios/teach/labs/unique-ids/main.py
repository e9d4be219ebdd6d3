"""Makes ids from the node's name and a count."""

import itertools

from node import Message, Node

node = Node()
counts = itertools.count(1)


def generate(request: Message) -> None:
    node.reply(request, {"type": "generate_ok", "id": f"{node.id}-{next(counts)}"})


node.on("generate", generate)
node.run()
