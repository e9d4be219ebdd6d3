use super::Rig;

const DURABLE: &str = "SUBSCRIBE id:0 destination:/topic/t.> activemq.subscriptionName:s";

#[test]
fn each_matching_subscriber_gets_a_copy_and_nothing_is_stored() {
    let mut rig = Rig::new();
    let subscribers =
        ["t.a", "t.*", "u.>"].map(|name| rig.subscriber(&format!("destination:/topic/{name}")));
    rig.publish("/topic/t.a", "a b");
    assert_eq!(subscribers.map(|it| rig.bodies(it)), ["a b", "a b", ""]);
    assert!(rig.log.is_empty());
}

#[test]
fn a_queue_wildcard_covers_queues_made_later() {
    let mut rig = Rig::new();
    rig.publish("/queue/q.old", "a");
    let consumer = rig.subscriber("destination:/queue/q.*");
    rig.publish("/queue/q.new", "b");
    assert_eq!(rig.bodies(consumer), "a b");
}

#[test]
fn a_durable_subscription_collects_across_a_failover_until_it_is_removed() {
    let mut rig = Rig::new();
    let client = rig.connect_with("client-id:c");
    rig.say(client, DURABLE);
    rig.say(client, "UNSUBSCRIBE id:0");
    rig.publish("/topic/t.a", "a");
    rig.fail_over();
    rig.publish("/topic/t.b", "b");
    let client = rig.connect_with("client-id:c");
    rig.say(client, DURABLE);
    assert_eq!(rig.bodies(client), "a b");
    rig.say(client, "UNSUBSCRIBE id:0 activemq.subscriptionName:s");
    rig.fail_over();
    rig.publish("/topic/t.a", "c");
    assert_eq!(rig.ledger.backlog(), 0);
}

#[test]
fn a_slow_subscriber_loses_its_oldest_or_stops_the_producer() {
    for (limit, receipts, next) in [(Some(1), 9, "9"), (None, 4, "2")] {
        let mut rig = Rig::with(|config| {
            config.limits.memory_bytes = 600;
            config.limits.pending_messages = vec![(">".into(), limit)];
        });
        let (producer, slow) = (
            rig.connect(),
            rig.subscriber("destination:/topic/t ack:client activemq.prefetchSize:1"),
        );
        for number in 1..=9 {
            rig.say(
                producer,
                &format!("SEND destination:/topic/t persistent:false receipt:r | {number}"),
            );
        }
        assert_eq!(rig.frames(producer).len(), receipts);
        let first = rig.frames(slow).remove(0);
        rig.answer(slow, "ACK", &first);
        assert_eq!(rig.bodies(slow), next);
    }
}

#[test]
fn a_temporary_queue_takes_replies_and_ends_with_its_owner() {
    let mut rig = Rig::new();
    let (asker, server) = (
        rig.subscriber("destination:/temp-queue/r"),
        rig.subscriber("destination:/queue/q"),
    );
    rig.say(
        asker,
        "SEND destination:/queue/q persistent:false reply-to:/temp-queue/r | ping",
    );
    let reply_to = rig.frames(server)[0].headers["reply-to"].replace(':', "\\c");
    rig.say(
        server,
        &format!("SEND destination:{reply_to} persistent:false | pong"),
    );
    assert_eq!(rig.frames(asker)[0].headers["destination"], "/temp-queue/r");
    rig.hang_up(asker);
    rig.say(
        server,
        &format!("SEND destination:{reply_to} persistent:false | late"),
    );
    assert_eq!(rig.commands(server), ["ERROR"]);
}

#[test]
fn a_burst_within_the_prefetch_is_not_dropped() {
    let mut rig = Rig::with(|config| {
        config.limits.window_bytes = 1000;
        config.limits.pending_messages = vec![(">".into(), Some(1))];
    });
    let (producer, idle) = (rig.connect(), rig.subscriber("destination:/topic/t"));
    rig.say(producer, "BEGIN transaction:t");
    for _ in 0..50 {
        rig.say(
            producer,
            "SEND destination:/topic/t persistent:false transaction:t | a",
        );
    }
    rig.say(producer, "COMMIT transaction:t");
    assert_eq!(rig.frames(idle).len(), 50);
}

#[test]
fn each_subscribers_copy_counts_against_the_memory_limit() {
    let mut rig = Rig::with(|config| config.limits.memory_bytes = 2000);
    for _ in 0..100 {
        rig.subscriber("destination:/topic/t ack:client");
    }
    let producer = rig.connect();
    for _ in 0..2 {
        rig.say(
            producer,
            "SEND destination:/topic/t persistent:false receipt:r | a",
        );
    }
    assert_eq!(rig.commands(producer), ["RECEIPT"]);
}
