"""Passes each message on to every other node, once."""

from node import Message, Node

node = Node()
messages: set[int] = set()


def broadcast(request: Message) -> None:
    message = request.body["message"]
    messages.add(message)
    for peer in node.peers:
        node.send(peer, {"type": "gossip", "messages": [message]})
    node.reply(request, {"type": "broadcast_ok"})


def gossip(news: Message) -> None:
    messages.update(news.body["messages"])


def read(request: Message) -> None:
    node.reply(request, {"type": "read_ok", "messages": sorted(messages)})


node.on("topology", lambda request: node.reply(request, {"type": "topology_ok"}))
node.on("broadcast", broadcast)
node.on("gossip", gossip)
node.on("read", read)
node.run()
