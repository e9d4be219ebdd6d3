use super::Rig;

const TOPIC: &str = "/topic/VirtualTopic.T";
const A: &str = "/queue/Consumer.A.VirtualTopic.T";
const B: &str = "/queue/Consumer.B.VirtualTopic.T";

#[test]
fn each_queue_collects_from_its_first_use_and_across_a_failover() {
    let mut rig = Rig::new();
    rig.publish(TOPIC, "early");
    assert_eq!(rig.drain(A), "");
    rig.publish(B, "direct");
    rig.fail_over();
    let plain = rig.subscriber(&format!("destination:{TOPIC}"));
    rig.publish(TOPIC, "a");
    rig.publish("/topic/VirtualTopic.U", "other");
    assert_eq!(rig.bodies(plain), "a");
    rig.fail_over();
    let client = rig.connect();
    rig.say(
        client,
        &format!("SEND destination:{TOPIC} persistent:false | fleeting"),
    );
    assert_eq!(rig.drain(A), "a fleeting");
    assert_eq!(rig.drain(B), "direct a fleeting");
    assert_eq!(rig.ledger.backlog(), 0);
}

#[test]
fn a_subscription_is_confirmed_only_once_its_queue_is_stored() {
    let mut rig = Rig::new();
    rig.stalled = true;
    let both = [(); 2].map(|()| rig.subscriber(&format!("destination:{A} receipt:r")));
    assert_eq!(both.map(|it| rig.frames(it).len()), [0, 0]);
    rig.stalled = false;
    rig.settle();
    assert_eq!(both.map(|it| rig.frames(it).len()), [1, 1]);
}

#[test]
fn a_resent_transaction_reaches_each_queue_once() {
    let mut rig = Rig::new();
    assert_eq!([rig.drain(A), rig.drain(B)], ["", ""]);
    for ending in ["ABORT", "COMMIT", "COMMIT"] {
        let client = rig.connect();
        rig.say(client, "BEGIN transaction:t");
        for number in 1..=2 {
            let id = format!("caplab.producer:{ending} caplab.sequence:{number}");
            let send = format!("SEND destination:{TOPIC} persistent:true transaction:t {id}");
            rig.say(client, &format!("{send} | {number}"));
        }
        rig.say(client, &format!("{ending} transaction:t"));
        rig.fail_over();
    }
    assert_eq!([rig.drain(A), rig.drain(B)], ["1 2", "1 2"]);
}

#[test]
fn a_wildcard_has_a_queue_of_its_own() {
    let mut rig = Rig::new();
    let [wide, narrow] = [">", "*"].map(|it| format!("/queue/Consumer.A.VirtualTopic.{it}"));
    assert_eq!([rig.drain(&wide), rig.drain(&narrow)], ["", ""]);
    rig.publish(TOPIC, "a");
    rig.publish("/topic/VirtualTopic.U.eu", "b");
    rig.fail_over();
    assert_eq!([rig.drain(&wide), rig.drain(&narrow)], ["a b", "a"]);
}

#[test]
fn a_removed_queue_collects_no_more() {
    let mut rig = Rig::new();
    let client = rig.subscriber(&format!("destination:{A} ack:client"));
    rig.publish(TOPIC, "a");
    assert!(rig.exchange.remove_collector(A).is_err());
    rig.hang_up(client);
    rig.exchange.remove_collector(A).unwrap();
    rig.exchange.finish(client, None);
    rig.publish(TOPIC, "b");
    rig.fail_over();
    assert_eq!((rig.ledger.backlog(), &*rig.drain(A)), (0, ""));
}
