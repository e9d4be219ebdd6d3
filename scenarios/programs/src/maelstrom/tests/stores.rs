//! Registers and transactions.

use std::collections::BTreeMap;

use caplab_env::Env;
use serde_json::{Value, json};

use super::{Audience, Services, Toy, assert_passes, run, scenario};

/// Each host passes its requests on to `service`.
pub(super) fn proxy(service: &'static str) -> impl Toy {
    let mut services = Services::default();
    move |env: &Env, host: usize, request: &Value| {
        services
            .answer(env, service, &host.to_string(), request)
            .unwrap()
    }
}

#[test]
fn of_the_services_only_lin_kv_is_linearizable() {
    assert_passes("lin-kv\navailability = 'total'", || proxy("lin-kv"));
    for service in ["seq-kv", "lww-kv"] {
        let run = run("lin-kv", move || proxy(service));
        assert!(run.result().violated("linearizable"), "{run}");
    }
}

/// Hosts have one database, or else each has its own. It aborts one transaction in ten.
fn database(is_shared: bool, heeds_aborts: bool) -> impl Toy {
    let mut data = BTreeMap::<(usize, u64), Value>::new();
    move |env: &Env, host, request: &Value| {
        let (mut steps, aborts) = (request["txn"].clone(), env.random_below(10) == 0);
        for step in (steps.as_array_mut().unwrap().iter_mut()).filter(|_| !(aborts && heeds_aborts))
        {
            let key = (if is_shared { 0 } else { host }, step[1].as_u64().unwrap());
            match (step[0].as_str(), data.entry(key).or_default()) {
                (Some("r"), held) => step[2] = held.clone(),
                (Some("w"), held) => *held = step[2].clone(),
                (_, Value::Array(list)) => list.push(step[2].clone()),
                (_, held) => *held = json!([step[2]]),
            }
        }
        if aborts {
            json!({"code": 30})
        } else {
            json!({"txn": steps})
        }
    }
}

#[test]
fn transactions_are_judged_by_the_models_that_are_named() {
    for kind in ["txn-list-append", "txn-rw-register"] {
        assert_passes(kind, || database(true, true));
        for audience in [Audience::Nodes, Audience::Clients] {
            let split = scenario(audience, kind, || database(false, true))
                .unwrap()
                .run(1);
            assert!(split.result().violated("consistent"), "{split}");
        }
        let under = |model| format!("{kind}\nconsistency_models = '{model}'");
        let dirty = run(&under("read-committed"), || database(true, false));
        assert!(dirty.result().violated("consistent"), "{dirty}");
        assert_passes(&under("read-uncommitted"), || database(true, false));
    }
    let available = "txn-rw-register\nconsistency_models = ['read-committed']";
    assert_passes(available, || database(false, true));
}

#[test]
fn transactions_keep_to_their_length_and_keys_to_their_writes() {
    let run = run(
        "txn-list-append\nmax_txn_length = 2\nmax_writes_per_key = 5",
        || database(true, true),
    );
    let all = (run.history().operations()).map(|it| it.argument().as_list().unwrap());
    assert_eq!(all.clone().map(<[_]>::len).max(), Some(2));
    let mut writes = Vec::from_iter(all.flatten().filter_map(|it| {
        let step = it.as_list()?;
        Some((step[2].as_int()?, step[1].as_int()?))
    }));
    writes.sort_unstable();
    assert!(writes.windows(2).all(|it| it[0] != it[1]));
    assert_eq!(writes.last().map(|it| it.0), Some(5));
}
