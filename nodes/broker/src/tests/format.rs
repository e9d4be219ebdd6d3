//! Records and a checkpoint as format 1 wrote them. Every later version must read them.

use bytes::Bytes;

use super::Rig;
use crate::address;
use crate::envelope::Envelope;
use crate::ledger::Ledger;
use crate::message::{Details, Message};
use crate::record::Record;

/// In postcard: a log with every kind of record, and the checkpoint after it.
const FORMAT_1: &[u8] = include_bytes!("format-1.bin");

#[test]
fn what_format_1_stored_is_still_delivered() {
    let (log, checkpoint): (Vec<Bytes>, Vec<u8>) = postcard::from_bytes(FORMAT_1).unwrap();
    let mut rig = Rig::new();
    (rig.log, rig.ledger) = (log, Ledger::restore(&checkpoint).unwrap());
    rig.fail_over();
    let client = rig.connect_with("client-id:c");
    rig.say(
        client,
        "SEND destination:/queue/q persistent:true caplab.producer:p caplab.sequence:1 | resent",
    );
    rig.say(
        client,
        "SUBSCRIBE id:0 destination:/topic/t activemq.subscriptionName:kept",
    );
    assert_eq!(rig.bodies(client), "news");
    let consumer = rig.subscriber("destination:/queue/q");
    let [old] = &rig.frames(consumer)[..] else {
        panic!("one message was left")
    };
    let headers = [
        "message-id",
        "correlation-id",
        "reply-to",
        "type",
        "priority",
        "own",
    ]
    .map(|it| &*old.headers[it]);
    assert_eq!(
        (&*old.body, headers),
        ("old", ["p:1", "c", "/queue/r", "t", "7", "é"])
    );
    assert_eq!(
        [rig.drain("/queue/ActiveMQ.DLQ"), rig.drain("/queue/junk")],
        ["bad", ""]
    );
}

#[test]
fn what_was_stored_under_a_name_with_options_is_reached_by_the_name_alone() {
    let publish = |destination, body: &'static str| {
        let envelope = Envelope {
            destination,
            persistent: true,
            ..Envelope::default()
        };
        let (details, body) = (Details::default(), body.as_bytes());
        Message {
            envelope,
            details,
            body,
        }
        .encode()
    };
    let subscribe = Record::Subscribe {
        mailbox: &address::durable_mailbox("c", "s"),
        topic: "/topic/t?x",
    };
    let mut rig = Rig::new();
    rig.log = vec![
        publish("/queue/q?consumer.priority=1", "a"),
        publish("/queue/q", "b"),
        publish("/queue/q?x", "c"),
        publish("/queue/?x", "nameless"),
        publish("/queue/Consumer.A.VirtualTopic.T", "direct"),
        publish("/topic/VirtualTopic.T", "before"),
        subscribe.encode(),
        publish("/topic/t?x", "old"),
        Record::Upgrade.encode(),
    ];
    for (index, record) in (0..).zip(&rig.log) {
        assert_eq!(rig.ledger.is_outdated(), index > 0);
        rig.ledger.apply(index, record, &mut |_| {}).unwrap();
    }
    assert!(!rig.ledger.is_outdated());
    rig.fail_over();
    rig.publish("/topic/t", "new");
    rig.publish("/topic/VirtualTopic.T", "after");
    let queues = ["q", "ActiveMQ.DLQ", "Consumer.A.VirtualTopic.T"];
    assert_eq!(
        queues.map(|it| rig.drain(it)),
        ["a b c", "nameless", "direct after"]
    );
    let client = rig.connect_with("client-id:c");
    rig.say(
        client,
        "SUBSCRIBE id:0 destination:/topic/t activemq.subscriptionName:s",
    );
    assert_eq!((&*rig.bodies(client), rig.ledger.backlog()), ("old new", 0));
}
