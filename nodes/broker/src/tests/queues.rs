use super::Rig;
use crate::config::Access;
use crate::refusal::Refusal;

/// A message is persistent unless it says otherwise.
const SEND: &str = "SEND destination:/queue/q";

#[test]
fn a_receipt_waits_for_the_store_and_so_does_delivery() {
    let mut rig = Rig::new();
    let (producer, consumer) = (rig.connect(), rig.subscriber("destination:/queue/q"));
    rig.stalled = true;
    rig.say(producer, &format!("{SEND} receipt:1 | a"));
    rig.say(
        producer,
        "SEND destination:/queue/q persistent:false receipt:2 | b",
    );
    assert!(rig.frames(producer).is_empty() && rig.frames(consumer).is_empty());
    rig.stalled = false;
    rig.settle();
    assert_eq!(rig.commands(producer), ["RECEIPT", "RECEIPT"]);
    assert_eq!(rig.bodies(consumer), "a b");
}

#[test]
fn prefetch_bounds_deliveries_and_the_unacknowledged_come_again_in_place() {
    let mut rig = Rig::new();
    rig.publish("/queue/q", "a b c d e f");
    let first =
        rig.subscriber("destination:/queue/q ack:client-individual activemq.prefetchSize:3");
    let got = rig.frames(first);
    assert_eq!(got.len(), 3);
    rig.answer(first, "ACK", &got[1]);
    assert_eq!(rig.bodies(first), "d");
    rig.hang_up(first);
    assert_eq!(rig.drain("/queue/q"), "a* c* d* e f");
}

#[test]
fn a_failover_keeps_what_is_persistent_and_unacknowledged() {
    let mut rig = Rig::new();
    rig.publish("/queue/q", "a b c");
    let client = rig.subscriber("destination:/queue/q ack:client");
    rig.say(
        client,
        "SEND destination:/queue/q persistent:false | fleeting",
    );
    rig.say(client, &format!("{SEND} | d"));
    let got = rig.frames(client);
    rig.answer(client, "ACK", &got[1]);
    rig.fail_over();
    assert_eq!(rig.drain("/queue/q"), "c d");
}

#[test]
fn a_resend_is_confirmed_and_stored_once_even_after_it_was_consumed() {
    let mut rig = Rig::new();
    for expected in ["a", ""] {
        let client = rig.connect();
        rig.say(
            client,
            &format!("{SEND} caplab.producer:p caplab.sequence:1 receipt:1 | a"),
        );
        assert_eq!(rig.commands(client), ["RECEIPT"]);
        assert_eq!(rig.drain("/queue/q"), expected);
        rig.fail_over();
    }
}

#[test]
fn a_transaction_is_one_unit_or_nothing() {
    let mut rig = Rig::new();
    rig.publish("/queue/in", "job");
    for (ending, left, made) in [("ABORT", "job", ""), ("COMMIT", "", "a b")] {
        let client = rig.subscriber("destination:/queue/in ack:client");
        let (job, logged) = (rig.frames(client).remove(0), rig.log.len());
        rig.say(client, "BEGIN transaction:t");
        rig.answer(client, "ACK transaction:t", &job);
        rig.say(client, &format!("{SEND} transaction:t | a"));
        rig.say(client, &format!("{SEND} transaction:t | b"));
        assert_eq!(rig.log.len(), logged);
        rig.say(client, &format!("{ending} transaction:t"));
        rig.fail_over();
        let browser = rig.subscriber("destination:/queue/in browser:true");
        assert_eq!(
            (rig.bodies(browser).trim(), &*rig.drain("/queue/q")),
            (left, made)
        );
    }
}

#[test]
fn a_refused_part_dooms_its_transaction() {
    let mut rig = Rig::new();
    let client = rig.connect();
    rig.say(client, "BEGIN transaction:t");
    rig.say(client, &format!("{SEND} transaction:t | a"));
    rig.say(
        client,
        "SEND destination:/queue/* persistent:false transaction:t | b",
    );
    rig.say(client, "COMMIT transaction:t receipt:1");
    assert_eq!(rig.commands(client), ["ERROR", "ERROR"]);
    assert_eq!(rig.drain("/queue/q"), "");
}

#[test]
fn rejected_and_expired_messages_go_to_the_dead_letter_queue() {
    let mut rig = Rig::new();
    rig.publish("/queue/q", "bad");
    let client = rig.subscriber("destination:/queue/q ack:client");
    let bad = rig.frames(client).remove(0);
    rig.answer(client, "NACK", &bad);
    rig.say(
        client,
        "SEND destination:/queue/idle persistent:true expires:2000 | late",
    );
    rig.say(
        client,
        "SEND destination:/queue/idle persistent:false expires:2000 | dropped",
    );
    rig.wall_millis = 3000;
    rig.exchange.expire(&rig.ledger, 3000);
    rig.settle();
    rig.fail_over();
    let undertaker = rig.subscriber("destination:/queue/ActiveMQ.DLQ");
    let dead: Vec<_> = rig
        .frames(undertaker)
        .into_iter()
        .map(|it| it.body + &it.headers["original-destination"])
        .collect();
    assert_eq!(dead, ["bad/queue/q", "late/queue/idle"]);
}

#[test]
fn consumers_take_turns_unless_one_is_exclusive() {
    for (option, expected) in [
        ("", ["a c", "b d"]),
        ("activemq.exclusive:true", ["a b c d", ""]),
    ] {
        let mut rig = Rig::new();
        let consumers = [0, 1].map(|_| rig.subscriber(&format!("destination:/queue/q {option}")));
        rig.publish("/queue/q", "a b c d");
        assert_eq!(consumers.map(|consumer| rig.bodies(consumer)), expected);
    }
}

#[test]
fn a_producer_waits_while_the_backlog_is_too_large() {
    let mut rig = Rig::with(|config| config.limits.backlog_bytes = 10);
    rig.publish("/queue/q", "a");
    let producer = rig.connect();
    rig.say(producer, &format!("{SEND} receipt:1 | b"));
    assert!(rig.frames(producer).is_empty());
    assert_eq!(rig.drain("/queue/q"), "a b");
    assert_eq!(rig.commands(producer), ["RECEIPT"]);
}

#[test]
fn a_nearly_full_disk_refuses_sends_and_takes_acknowledgements() {
    let mut rig = Rig::new();
    rig.publish("/queue/q", "a");
    rig.exchange.set_disk_short(true);
    let producer = rig.connect();
    rig.say(producer, &format!("{SEND} receipt:1 | b"));
    assert!(rig.frames(producer)[0].body.contains("disk"));
    assert_eq!((&*rig.drain("/queue/q"), rig.ledger.backlog()), ("a", 0));
}

#[test]
fn a_forgotten_message_does_not_pin_the_journal() {
    let mut rig = Rig::with(|config| config.limits.compaction_bytes = 500);
    rig.publish("/queue/forgotten", "old");
    rig.subscriber("destination:/queue/busy");
    rig.publish("/queue/busy", &["x"; 100].join(" "));
    assert!(rig.ledger.oldest_needed().unwrap() > 150);
    rig.fail_over();
    assert_eq!(rig.drain("/queue/forgotten"), "old");
}

#[test]
fn deleting_and_purging_are_replicated() {
    let mut rig = Rig::new();
    rig.publish("/queue/q", "a b c");
    rig.publish("/queue/junk", "x y");
    let operator = rig.subscriber("destination:/queue/q ack:client activemq.prefetchSize:1");
    let (held, _) = rig.exchange.peek("/queue/q", 0, &rig.ledger).unwrap();
    let (waiting, _) = rig
        .exchange
        .peek("/queue/q", held.order + 1, &rig.ledger)
        .unwrap();
    assert_eq!((held.in_flight, waiting.in_flight), (true, false));
    assert_eq!(
        rig.exchange.delete("/queue/q", held.order),
        Err(Refusal::NotWaiting)
    );
    rig.exchange.delete("/queue/q", waiting.order).unwrap();
    rig.exchange.purge("/queue/junk").unwrap();
    assert_eq!(
        rig.exchange.purge("/queue/none"),
        Err(Refusal::NoFeed("/queue/none".into()))
    );
    rig.exchange.finish(operator, None);
    rig.settle();
    rig.fail_over();
    assert_eq!(
        [rig.drain("/queue/q"), rig.drain("/queue/junk")],
        ["a c", ""]
    );
}

#[test]
fn only_a_failed_greeting_or_an_unknown_command_closes_the_connection() {
    let mut rig =
        Rig::with(|config| config.access = Access::users(vec![("ada".into(), "pw".into())], false));
    let known = rig.connect_with("login:ada passcode:pw client-id:c");
    for headers in [
        "",
        "login:ada passcode:no",
        "login:ada passcode:pw client-id:c",
    ] {
        let stranger = rig.greeted(headers);
        assert_eq!(
            (rig.commands(stranger), rig.peers[&stranger].closed),
            (vec!["ERROR".into()], true)
        );
    }
    for (frame, closes) in [
        ("SUBSCRIBE id:1 destination:/queue/q selector:a=1", false),
        ("SEND", false),
        ("SING", true),
    ] {
        rig.say(known, frame);
        assert_eq!(
            (rig.commands(known), rig.peers[&known].closed),
            (vec!["ERROR".into()], closes)
        );
    }
}

#[test]
fn short_connections_cannot_outrun_the_memory_limit() {
    let mut rig = Rig::with(|config| config.limits.memory_bytes = 1 << 20);
    let send = format!(
        "SEND destination:/queue/q persistent:false | {}",
        "x".repeat(500_000)
    );
    let refused = [(); 7].map(|()| {
        let client = rig.connect();
        rig.say(client, &send);
        rig.hang_up(client);
        rig.commands(client) == ["ERROR"]
    });
    assert_eq!(refused, [false, false, false, false, false, true, true]);
}
