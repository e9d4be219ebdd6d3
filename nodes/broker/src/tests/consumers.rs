//! Consumers' options, what they reject, and how they leave.

use super::Rig;

const DEAD_LETTERS: &str = "/queue/ActiveMQ.DLQ";

#[test]
fn a_lower_priority_gets_only_what_the_higher_have_no_room_for() {
    let mut rig = Rig::new();
    let consumers = [
        "?consumer.priority=-1",
        "",
        "?consumer.priority=5&consumer.prefetchSize=2",
        " activemq.priority:5 activemq.prefetchSize:1",
        "",
    ]
    .map(|options| rig.subscriber(&format!("ack:client destination:/queue/q{options}")));
    rig.publish("/queue/q?consumer.priority=1", "a b c d e f");
    assert_eq!(
        consumers.map(|it| rig.bodies(it)),
        ["", "d f", "a c", "b", "e"]
    );
}

#[test]
fn a_burst_stays_with_the_higher_priority_while_its_socket_takes_it() {
    let mut rig = Rig::with(|config| config.limits.window_bytes = 500);
    let consumers =
        [0, 1].map(|it| rig.subscriber(&format!("destination:/queue/q activemq.priority:{it}")));
    let producer = rig.connect();
    rig.say(producer, "BEGIN transaction:t");
    for _ in 0..50 {
        rig.say(
            producer,
            "SEND destination:/queue/q persistent:false transaction:t | a",
        );
    }
    rig.say(producer, "COMMIT transaction:t");
    assert_eq!(consumers.map(|it| rig.frames(it).len()), [0, 50]);
    rig.exchange.set_unsent(consumers[1], 500);
    rig.publish("/queue/q", "b");
    assert_eq!(consumers.map(|it| rig.bodies(it)), ["b", ""]);
}

#[test]
fn the_exclusive_consumer_of_the_highest_priority_gets_all() {
    let mut rig = Rig::new();
    let consumers = [(true, 0), (true, 1), (true, 1), (false, 2)].map(|(exclusive, priority)| {
        let options = format!("consumer.exclusive={exclusive}&consumer.priority={priority}");
        rig.subscriber(&format!("destination:/queue/q?{options}"))
    });
    rig.publish("/queue/q", "a b");
    assert_eq!(consumers.map(|it| rig.bodies(it)), ["", "a b", "", ""]);
}

#[test]
fn a_subscriber_may_ask_for_a_pending_limit() {
    let mut rig = Rig::new();
    let options = "consumer.prefetchSize=1&consumer.maximumPendingMessageLimit=1";
    let slow = rig.subscriber(&format!("ack:client destination:/topic/t?{options}"));
    rig.publish("/topic/t", "a b c");
    let first = rig.frames(slow).remove(0);
    rig.answer(slow, "ACK", &first);
    assert_eq!(rig.bodies(slow), "c");
}

#[test]
fn what_cannot_be_done_is_refused_by_name_and_has_no_effect() {
    for (frame, named) in [
        ("SEND destination:/queue/q?producer.x=1", "producer.x"),
        (
            "SEND destination:/queue/q transformation:jms-object-xml",
            "jms-object-xml",
        ),
        (
            "SEND destination:/queue/q transformation:jms-map-json",
            "jms-map-json",
        ),
        (
            "SEND destination:/queue/q caplab.sequence:1",
            "caplab.producer",
        ),
        (
            "SUBSCRIBE destination:/queue/q?consumer.prefetch=1",
            "consumer.prefetch",
        ),
        (
            "SUBSCRIBE destination:/queue/q?consumer.priority=128",
            "consumer.priority",
        ),
        (
            "SUBSCRIBE destination:/queue/q?consumer.selector=a%3D1",
            "selectors",
        ),
        (
            "SUBSCRIBE destination:/queue/q?consumer.retroactive=true",
            "retroactive",
        ),
        (
            "SUBSCRIBE destination:/queue/q activemq.exclusiv:true",
            "activemq.exclusiv",
        ),
        (
            "SUBSCRIBE destination:/queue/q activemq.noLocal:true",
            "noLocal",
        ),
        (
            "SUBSCRIBE destination:/queue/q transformation:jms-xml",
            "jms-xml",
        ),
        (
            "SUBSCRIBE destination:/topic/ActiveMQ.Advisory.Queue",
            "advisory",
        ),
    ] {
        let mut rig = Rig::new();
        rig.publish("/queue/q", "a");
        let client = rig.connect();
        rig.say(client, &format!("{frame} id:0 | body"));
        let answer = rig.frames(client).remove(0);
        assert!(
            answer.command == "ERROR" && answer.body.contains(named),
            "{answer:?}"
        );
        assert_eq!(rig.drain("/queue/q"), "a");
    }
}

#[test]
fn a_rejected_message_is_kept_though_it_is_not_persistent_or_is_rejected_again() {
    for persistent in [true, false] {
        let mut rig = Rig::new();
        let client = rig.subscriber("destination:/queue/> ack:client-individual");
        rig.say(
            client,
            &format!("SEND destination:/queue/q persistent:{persistent} | bad"),
        );
        for place in ["/queue/q", DEAD_LETTERS] {
            let message = rig.frames(client).remove(0);
            assert_eq!(message.headers["destination"], place);
            rig.answer(client, "NACK", &message);
        }
        assert_eq!(rig.bodies(client), "");
        rig.hang_up(client);
        assert_eq!(rig.drain(DEAD_LETTERS), "bad*");
    }
}

#[test]
fn dead_letters_in_memory_are_bounded_and_stop_no_producer() {
    let mut rig = Rig::with(|config| config.limits.memory_bytes = 1000);
    let consumer = rig.subscriber("destination:/queue/q ack:client");
    let producer = rig.connect();
    for _ in 0..50 {
        rig.say(
            producer,
            "SEND destination:/queue/q persistent:false receipt:r | bad",
        );
        let message = rig.frames(consumer).remove(0);
        rig.answer(consumer, "NACK", &message);
    }
    assert_eq!(rig.frames(producer).len(), 50);
    assert!((1000..1300).contains(&rig.exchange.memory_used()));
}

#[test]
fn a_leaving_client_is_handed_nothing_and_can_still_acknowledge() {
    let mut rig = Rig::new();
    rig.publish("/queue/q", "a");
    let client = rig.connect_with("client-id:c");
    rig.say(client, "SUBSCRIBE id:0 destination:/queue/q ack:client");
    let held = rig.frames(client).remove(0);
    rig.exchange.note_leaving(client);
    rig.say(client, "SUBSCRIBE id:1 destination:/queue/q");
    rig.publish("/queue/q", "b");
    rig.connect_with("client-id:c");
    rig.stalled = true;
    rig.answer(client, "ACK receipt:r", &held);
    rig.exchange.hang_up(client);
    rig.settle();
    assert!(!rig.peers[&client].closed);
    rig.stalled = false;
    rig.settle();
    assert_eq!(rig.commands(client), ["RECEIPT"]);
    assert!(rig.peers[&client].closed);
    assert_eq!(rig.drain("/queue/q"), "b");
    let twin = rig.greeted("client-id:c");
    assert_eq!(rig.commands(twin), ["ERROR"]);
}
