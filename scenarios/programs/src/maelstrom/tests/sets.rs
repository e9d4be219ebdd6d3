//! The workloads that need only be right in the end: sets and counters.

use std::time::Duration;

use caplab_env::{Env, Instant};
use serde_json::{Value, json};

use super::{Audience, Services, Toy, assert_passes, assert_violates, kind, run, scenario};

const SECOND: Duration = Duration::from_secs(1);
const NEVER: Duration = Duration::from_secs(1_000);

/// A set or a counter, in which an add reaches the second host after `delay`, and others at once.
/// It writes an empty list as `null`, and a sum as a fraction.
fn replicas(is_counter: bool, delay: Duration) -> impl Toy {
    let mut adds: Vec<(usize, Instant, i64)> = Vec::new();
    move |env: &Env, host, request: &Value| {
        let number = ["element", "message", "delta"]
            .iter()
            .find_map(|it| request[it].as_i64());
        adds.extend(number.map(|it| (host, env.now(), it)));
        let has_arrived =
            |it: &&(_, Instant, _)| host != 2 || it.0 == 2 || it.1 + delay <= env.now();
        let numbers = Vec::from_iter(adds.iter().filter(has_arrived).map(|it| it.2));
        let list = (!numbers.is_empty()).then_some(&numbers);
        match is_counter {
            true => json!({"value": numbers.iter().sum::<i64>() as f64}),
            false => json!({"value": list, "messages": list}),
        }
    }
}

const KINDS: [(&str, bool, &str); 4] = [
    ("g-set", false, "no-loss"),
    ("broadcast", false, "no-loss"),
    ("g-counter", true, "final-sum"),
    ("pn-counter", true, "final-sum"),
];

#[test]
fn a_replica_may_lag_for_the_settling_time_and_no_longer() {
    for (kind, is_counter, check) in KINDS {
        assert_passes(kind, move || replicas(is_counter, 9 * SECOND));
        let hasty = format!("{kind}\nsettling_time = '1s'");
        let slow = move || replicas(is_counter, 9 * SECOND);
        assert_violates(&run(&hasty, slow), check, "final read of n1");
        let of_clients = scenario(Audience::Clients, &hasty, slow).unwrap().run(1);
        assert!(of_clients.result().violated(check), "{of_clients}");
    }
}

#[test]
fn a_node_that_has_no_client_is_read_too() {
    for (kind, is_counter, check) in KINDS {
        let lonely = format!("{kind}\nclients = 1");
        assert_passes(&lonely, move || replicas(is_counter, SECOND));
        let run = run(&lonely, move || replicas(is_counter, NEVER));
        assert_violates(&run, check, "final read of n1");
    }
}

#[test]
fn a_node_that_answers_no_final_read_is_named() {
    let run = run("g-set", || {
        let mut set = replicas(false, SECOND);
        move |env: &Env, host, request: &Value| match (host, kind(request)) {
            (3, "read") => json!({"code": 11}),
            _ => set(env, host, request),
        }
    });
    let mut reasons = run.result().checks.iter().flat_map(|it| &it.reason);
    assert!(
        reasons.any(|it| it == "there is no final read of n2"),
        "{run}"
    );
}

#[test]
fn an_add_may_take_effect_after_an_indefinite_error_but_not_after_a_definite_one() {
    for (workload, is_counter, check) in [
        ("broadcast", false, "no-phantom"),
        ("g-counter", true, "final-sum"),
    ] {
        let erring = move |code: i64| {
            move || {
                let mut toy = replicas(is_counter, SECOND);
                move |env: &Env, host, request: &Value| match (
                    toy(env, host, request),
                    env.random_below(10),
                ) {
                    (_, 0) => json!({"code": code}),
                    (reply, _) => reply,
                }
            }
        };
        assert_passes(workload, erring(13));
        assert!(run(workload, erring(14)).result().violated(check));
    }
}

#[test]
fn the_figures_show_the_delay_and_the_messages() {
    let run = run("broadcast", || replicas(false, 2 * SECOND));
    let measures = &run.result().measures;
    assert_eq!(
        measures["messages_per_op"],
        json!({"all": 5.0, "servers": 3.0})
    );
    let [median, max] =
        ["p50", "max"].map(|it| measures["stable_latency_ms"][it].as_u64().unwrap());
    assert!(
        (500..max).contains(&median) && (1_900..2_000).contains(&max),
        "{run}"
    );
    let text = run.to_string();
    let line = text
        .lines()
        .find(|it| it.contains("Stable latency "))
        .unwrap();
    assert!(
        line.ends_with(&format!("max {:.2} s", max as f64 / 1e3)),
        "{line}"
    );
    assert!(text.contains("all 5.0, servers 3.0"), "{text}");
}

/// The counter of the exercises, in one key of `seq-kv`.
fn counter_on_seq_kv(writes_before_reading: bool) -> impl Toy {
    let mut services = Services::default();
    move |env: &Env, host: usize, request: &Value| {
        let mut ask = |it: Value| {
            services
                .answer(env, "seq-kv", &host.to_string(), &it)
                .unwrap()
        };
        if writes_before_reading {
            ask(json!({"type": "write", "key": "fresh", "value": env.random()}));
        }
        loop {
            let value = ask(json!({"type": "read", "key": "sum"}))["value"]
                .as_i64()
                .unwrap_or(0);
            let Some(to) = request["delta"].as_i64().map(|it| value + it) else {
                return json!({"value": value});
            };
            let cas = json!({"type": "cas", "key": "sum", "from": value, "to": to, "create_if_not_exists": true});
            if ask(cas)["type"] == "cas_ok" {
                return json!({});
            }
        }
    }
}

#[test]
fn a_counter_on_seq_kv_must_write_before_it_reads() {
    let failures = |writes| {
        let scenario = scenario(Audience::Nodes, "g-counter\nclients = 3", move || {
            counter_on_seq_kv(writes)
        })
        .unwrap();
        (0..20)
            .filter(|it| scenario.run(*it).result().violated("final-sum"))
            .count()
    };
    assert_eq!(failures(true), 0);
    assert_ne!(failures(false), 0);
}
