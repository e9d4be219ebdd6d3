"""The first node is the primary, and the others keep copies.

They pass their requests on to it. If it does not answer, they use their copy.
"""

from node import Message, Node

KEY_DOES_NOT_EXIST = 20
PRECONDITION_FAILED = 22

node = Node()
values: dict[int, int] = {}


def apply(body: dict) -> dict:
    """Carries out a request on this node's values, and gives the answer."""
    kind, key = body["type"], body["key"]
    if kind != "write" and key not in values:
        return {"type": "error", "code": KEY_DOES_NOT_EXIST}
    if kind == "read":
        return {"type": "read_ok", "value": values[key]}
    if kind == "cas" and values[key] != body["from"]:
        return {"type": "error", "code": PRECONDITION_FAILED}
    values[key] = body["to" if kind == "cas" else "value"]
    for peer in node.peers:
        node.send(peer, {"type": "copy", "key": key, "value": values[key]})
    return {"type": f"{kind}_ok"}


def serve(request: Message) -> None:
    primary, body = node.ids[0], request.body
    if node.id == primary:
        node.reply(request, apply(body))
    else:
        node.call(primary, body, 500, lambda answer: node.reply(request, answer or apply(body)))


def copy(news: Message) -> None:
    values[news.body["key"]] = news.body["value"]


node.on("read", serve)
node.on("write", serve)
node.on("cas", serve)
node.on("copy", copy)
node.run()
