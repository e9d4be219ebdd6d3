//! A report can follow a client's value through each bundled system.

use std::collections::{BTreeMap, BTreeSet};

use caplab_core::Scenario;
use caplab_env::summary::names;

/// For each value, the kinds of message whose summaries name it.
fn carriers(name: &str, settings: &[(&str, &str)]) -> BTreeMap<String, BTreeSet<String>> {
    let mut scenario = Scenario::named(name).unwrap();
    for (key, value) in [("duration", "2s")].iter().chain(settings) {
        scenario = scenario.set(key, value).unwrap();
    }
    let data = scenario.run(1).report().into_data();
    let mut carriers = BTreeMap::<_, BTreeSet<_>>::new();
    for label in data["messages"]["names"].as_array().unwrap() {
        let (kind, summary) = label.as_str().unwrap().split_once(": ").unwrap_or_default();
        for name in names(summary) {
            let kinds = carriers.entry(name.to_owned()).or_default();
            kinds.insert(kind.to_owned());
        }
    }
    carriers
}

#[test]
fn one_value_is_named_at_each_step_of_its_way() {
    let leaderless = &[("kv.mode", "leaderless")][..];
    for (scenario, settings, steps) in [
        (
            "activemq-failover",
            &[][..],
            "SEND append ack RECEIPT MESSAGE ACK",
        ),
        (
            "activemq-failover",
            &[],
            "BytesMessage Response MessageDispatch MessageAck",
        ),
        (
            "zookeeper-failover",
            &[],
            "request forward propose ack reply",
        ),
        (
            "cap-partition",
            &[("kv.mode", "primary")],
            "set append ack reply",
        ),
        ("cap-partition", leaderless, "set store object reply"),
        ("kafka-failover", &[], "produce batches fetched"),
    ] {
        let carriers = carriers(scenario, settings);
        let is_whole = |kinds: &BTreeSet<String>| steps.split(' ').all(|it| kinds.contains(it));
        let ways = BTreeSet::from_iter(carriers.values());
        assert!(carriers.values().any(is_whole), "{scenario}: {ways:?}");
    }
}
