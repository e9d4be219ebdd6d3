//! The exchange's main stories as transcripts, in `snapshots/`.

use insta::assert_snapshot;

use super::story::Story;

#[test]
fn a_message_is_sent_committed_dispatched_and_acknowledged() {
    let mut story = Story::new();
    story.subscribe("consumer", 1);
    story.send("producer", "a", "receipt:1");
    story.send("producer", "b", "receipt:2");
    story.narrate("until the commit there is no receipt, and no consumer sees them");
    assert!(story.got("producer").is_empty() && story.got("consumer").is_empty());
    story.commit();
    assert_eq!(story.got("producer"), ["RECEIPT 1", "RECEIPT 2"]);
    assert_eq!(story.got("consumer"), ["MESSAGE a"]);
    story.narrate("an acknowledgement makes room at once, and is final when it has committed");
    story.acknowledge("consumer", "a", "receipt:3");
    assert_eq!(story.got("consumer"), ["MESSAGE b"]);
    story.commit();
    assert_eq!(story.got("consumer"), ["RECEIPT 3"]);
    assert_snapshot!(story.transcript());
    assert_eq!(story.stored(), "b");
}

#[test]
fn what_a_consumer_leaves_is_redelivered_in_the_old_order() {
    let mut story = Story::with_messages("a b c d e");
    story.subscribe("alice", 3);
    story.acknowledge("alice", "b", "");
    story.commit();
    story.hang_up("alice");
    story.narrate("a, c and d are back in their places, ahead of e");
    story.subscribe("bob", 10);
    let again = ["a", "c", "d"].map(|it| format!("MESSAGE {it}, redelivered"));
    assert_eq!(
        story.got("bob"),
        [&again[..], &["MESSAGE e".into()]].concat()
    );
    assert_snapshot!(story.transcript());
}

#[test]
fn a_transaction_is_one_unit_of_work() {
    let mut story = Story::with_messages("a");
    story.subscribe("worker", 10);
    assert_eq!(story.got("worker"), ["MESSAGE a"]);
    story.narrate("a transaction that is aborted never reaches the store");
    story.command("worker", "BEGIN transaction:first");
    story.send("worker", "x", "transaction:first");
    story.command("worker", "ABORT transaction:first");
    story.narrate("the next takes a, and puts b and c in its place");
    story.command("worker", "BEGIN transaction:second");
    story.acknowledge("worker", "a", "transaction:second");
    story.send("worker", "b", "transaction:second");
    story.send("worker", "c", "transaction:second");
    story.command("worker", "COMMIT transaction:second receipt:1");
    story.narrate("the store commits a unit whole or not at all");
    assert!(story.got("worker").is_empty());
    story.commit();
    assert_eq!(story.got("worker"), ["RECEIPT 1", "MESSAGE b", "MESSAGE c"]);
    assert_snapshot!(story.transcript());
    assert_eq!(story.stored(), "b c");
}

#[test]
fn a_resend_after_a_failover_is_stored_once() {
    let send = |story: &mut Story, body, number: u32| {
        let headers = format!("caplab.producer:p caplab.sequence:{number} receipt:{number}");
        story.send("producer", body, &headers);
    };
    let mut story = Story::new();
    send(&mut story, "a", 1);
    story.cut_off("producer");
    story.commit();
    send(&mut story, "b", 2);
    assert!(story.got("producer").is_empty());
    story.fail_over();
    story.narrate(
        "a has survived and b has not, but the producer cannot tell, and sends both again",
    );
    send(&mut story, "a", 1);
    story.commit();
    story.narrate("the ledger knew that producer and sequence number, so the queue has not grown");
    send(&mut story, "b", 2);
    story.commit();
    assert_eq!(story.got("producer"), ["RECEIPT 1", "RECEIPT 2"]);
    story.subscribe("consumer", 10);
    assert_eq!(story.got("consumer"), ["MESSAGE a", "MESSAGE b"]);
    assert_snapshot!(story.transcript());
    assert_eq!(story.stored(), "a b");
}
