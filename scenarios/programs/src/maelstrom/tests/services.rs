//! What each service guarantees, and the anomalies that it has.

use std::{collections::BTreeSet, time::Duration};

use caplab_env::Env;
use caplab_faults::Topology;
use caplab_sim::{Options, simulate};
use serde_json::{Value, json};

use super::Services;

struct Rig {
    env: Env,
    services: Services,
    service: &'static str,
}

impl Rig {
    fn ask(&mut self, sender: &str, request: Value) -> Value {
        (self
            .services
            .answer(&self.env, self.service, sender, &request))
        .unwrap()
    }

    fn read(&mut self, sender: &str, key: &str) -> Option<u64> {
        self.ask(sender, json!({"type": "read", "key": key}))["value"].as_u64()
    }

    fn write(&mut self, sender: &str, key: &str, value: u64) {
        self.ask(sender, json!({"type": "write", "key": key, "value": value}));
    }

    fn swap(&mut self, sender: &str, key: &str, from: u64, to: u64) -> bool {
        self.ask(
            sender,
            json!({"type": "cas", "key": key, "from": from, "to": to}),
        )["type"]
            == "cas_ok"
    }
}

/// Everything that `experiment` gives in many tries, each with fresh services.
fn outcomes<T: Ord + Send + 'static>(
    service: &'static str,
    experiment: impl AsyncFn(&mut Rig) -> T + Send + 'static,
) -> Vec<T> {
    let options = Options::new(1, Topology::new(1, &["toy"]));
    let (outcomes, trace) = simulate(options, async move |world| {
        let (env, mut outcomes) = (world.client(0), BTreeSet::new());
        for _ in 0..200 {
            let (env, services) = (env.clone(), Services::default());
            outcomes.insert(
                experiment(&mut Rig {
                    env,
                    services,
                    service,
                })
                .await,
            );
        }
        Vec::from_iter(outcomes)
    });
    outcomes.unwrap_or_else(|| panic!("{:?}", trace.halt))
}

#[test]
fn keys_and_values_are_any_json_and_a_cas_may_create_its_key() {
    for service in ["lin-kv", "seq-kv", "lww-kv"] {
        let replies = outcomes(service, async |rig| {
            let (key, value) = (json!({"a": [1, null]}), json!([{"b": 1.5}]));
            let mut replies = Vec::new();
            for request in [
                json!({"type": "cas", "key": key, "from": 1, "to": 2}),
                json!({"type": "cas", "key": key, "from": 1, "to": value, "create_if_not_exists": true}),
                json!({"type": "cas", "key": key, "from": 1, "to": 2, "create_if_not_exists": true}),
                json!({"type": "read", "key": key}),
                json!({"type": "read", "key": key.to_string()}),
            ] {
                let reply = rig.ask("n0", request);
                replies.push(
                    reply
                        .get("code")
                        .or(reply.get("value"))
                        .unwrap_or(&reply["type"])
                        .clone(),
                );
                rig.env.sleep(Duration::from_secs(1)).await;
            }
            json!(replies).to_string()
        });
        assert_eq!(replies, [r#"[20,"cas_ok",22,[{"b":1.5}],20]"#], "{service}");
    }
}

#[test]
fn timestamps_count_from_zero_and_a_strange_request_is_quoted() {
    let stamps = outcomes("lin-tso", async |rig| {
        for service in Services::NAMES {
            let request = json!({"type": "delete"});
            let flaw = rig
                .services
                .answer(&rig.env, service, "n0", &request)
                .unwrap_err();
            assert!(flaw.contains("delete") && flaw.contains(service), "{flaw}");
        }
        ["n0", "n1", "n0"].map(|it| rig.ask(it, json!({"type": "ts"}))["ts"].as_u64())
    });
    assert_eq!(stamps, [[0, 1, 2].map(Some)]);
}

#[test]
fn seq_kv_is_stale_for_others_but_keeps_one_order() {
    let seen = outcomes("seq-kv", async |rig| {
        rig.write("n0", "x", 1);
        rig.write("n0", "y", 1);
        assert_eq!(rig.read("n0", "y"), Some(1));
        [rig.read("n1", "y"), rig.read("n1", "x")]
    });
    assert_eq!(seen, [[None, None], [None, Some(1)], [Some(1), Some(1)]]);
}

#[test]
fn seq_kv_never_goes_back_for_a_sender_and_loses_no_update() {
    let ends = outcomes("seq-kv", async |rig| {
        rig.write("n0", "x", 0);
        let (mut last, mut swaps) = ([None; 3], 0);
        for _ in 0..50 {
            let node = rig.env.random_below(3) as usize;
            let (sender, before) = (format!("n{node}"), last[node]);
            last[node] = rig.read(&sender, "x");
            assert!(last[node] >= before);
            swaps += u64::from(last[node].is_some_and(|it| rig.swap(&sender, "x", it, it + 1)));
        }
        rig.write("n9", "fresh", 1);
        rig.read("n9", "x") == Some(swaps)
    });
    assert_eq!(ends, [true]);
}

#[test]
fn on_seq_kv_what_changes_nothing_may_happen_in_the_past() {
    let seen = outcomes("seq-kv", async |rig| {
        rig.write("n1", "x", 1);
        rig.write("n0", "x", 2);
        (rig.swap("n1", "x", 1, 1), rig.swap("n1", "x", 1, 3))
    });
    assert_eq!(seen, [(false, false), (true, false)]);
}

#[test]
fn lww_kv_loses_updates_and_then_agrees() {
    let seen = outcomes("lww-kv", async |rig| {
        rig.write("n0", "x", 0);
        rig.env.sleep(Duration::from_secs(1)).await;
        assert!(rig.swap("n0", "x", 0, 1));
        let is_second_swapped = rig.swap("n0", "x", 0, 2);
        rig.env.sleep(Duration::from_secs(1)).await;
        let reads = BTreeSet::from_iter((0..20).flat_map(|_| rig.read("n0", "x")));
        (is_second_swapped, Vec::from_iter(reads))
    });
    assert_eq!(seen, [(false, vec![1]), (true, vec![1]), (true, vec![2])]);
}
