//! Regions: what distance costs, where the leader is, and what a file may say of them.

use caplab_core::{Comparison, RunResult, Scenario};

const TWO: &str = "regions = {east = [1, 2], west = [3]}\nlatency = {east-west = '35ms'}";

/// A short load on the key-value service, with `network` as that table. More tables may follow.
fn read(network: &str) -> Result<Scenario, String> {
    let load = "duration = '4s'\nworkload = {kind = 'register', rate = 30}";
    let scenario = Scenario::parse("regions", &format!("{load}\n[network]\n{network}"));
    scenario.map_err(|error| error.to_string())
}

fn run(scenario: &Scenario, seed: u64) -> RunResult {
    let run = scenario.run(seed);
    run.assert_passed();
    run.result().clone()
}

/// The median latency of a region's clients must be so many milliseconds, and a few for the work.
#[track_caller]
fn assert_median(result: &RunResult, region: &str, distance: f64) {
    let median = result.measures["median_by_region_ms"][region].as_f64();
    let work = median.unwrap() - distance;
    assert!((0.0..4.0).contains(&work), "{region}: {median:?}");
}

#[test]
fn a_client_pays_for_its_trip_to_the_leader_and_for_the_leaders_nearest_quorum() {
    let scenario = Scenario::named("three-regions").unwrap();
    let expected = [[80, 160, 240], [160, 80, 300], [320, 380, 160]];
    for (leader, medians) in (1..).zip(expected) {
        let changes = [
            ("store.preferred_leader", leader.to_string()),
            ("duration", "5s".into()),
        ];
        let result = run(&scenario.set_all(changes).unwrap(), leader);
        assert!(result.failovers_ms.is_empty());
        for (region, median) in ["america", "europe", "asia"].into_iter().zip(medians) {
            assert_median(&result, region, median.into());
        }
    }
}

#[test]
fn even_the_farthest_host_leads_if_it_is_preferred() {
    let network = "regions = {far = [2], near = [1, 3, 4]}\nlatency = {far-near = '120ms'}";
    let probe = "[[fault]]\nkind = 'connection-reset'\ntargets = ['SERVICE:leader']";
    for (kind, service) in [("register", "kv"), ("queue", "broker")] {
        for hosts in 4..=7 {
            let text = format!(
                "hosts = {hosts}\nduration = '1s'\nworkload = {{kind = '{kind}', rate = 5}}\n\
                 store.preferred_leader = 2\n[network]\n{network}\n{}",
                probe.replace("SERVICE", service)
            );
            let result = run(&Scenario::parse("far", &text).unwrap(), hosts);
            assert_eq!(result.faults[0].hit, [format!("{service}-2")], "{hosts}");
        }
    }
}

#[test]
fn a_host_in_no_region_is_near_everyone() {
    let network = "regions = {east = [1], west = [3]}\nlatency = {east-west = '35ms'}";
    let scenario = read(network).unwrap();
    let result = run(&scenario.set("store.preferred_leader", 2).unwrap(), 1);
    assert_median(&result, "east", 0.0);
    assert_median(&result, "west", 0.0);
}

#[test]
fn a_region_is_a_target_with_its_clients() {
    let fault = "[[fault]]\nkind = 'partition'\nat = '1s'\ntargets = ['Region:East']";
    let result = run(&read(&format!("{TWO}\n{fault}")).unwrap(), 1);
    assert_eq!(result.faults[0].hit, ["host-1", "host-2"]);
    assert_eq!(result.availability.minority, Some(0.0));
}

#[test]
fn every_spelling_of_one_network_gives_one_run() {
    let digest = |network| run(&read(network).unwrap(), 1).digest;
    let expected = digest(TWO);
    for network in [
        "regions = {east = [2, 1], west = 3}\nlatency = {West-East = '0.035s'}",
        "regions = {us-east-1 = ['host-1', '2'], us = [3]}\nlatency = {us-us-east-1 = '35ms'}",
        "regions = {a_b = [1, 2], c = [3]}\nlatency = {'a_b – c' = '35ms'}",
    ] {
        assert_eq!(digest(network), expected, "{network}");
    }
    assert_ne!(digest("regions = {east = [1, 2], west = [3]}"), expected);
}

#[test]
fn a_latency_is_set_and_varied_in_either_order() {
    let scenario = read(TWO).unwrap().set("store.preferred_leader", 1).unwrap();
    for pair in ["east-west", "west-east", "\"east-west\""] {
        let changed = scenario
            .set(&format!("network.latency.{pair}"), "50ms")
            .unwrap();
        assert_median(&run(&changed, 1), "west", 100.0);
        let setting = changed.settings().last().unwrap();
        assert_eq!(
            [&setting.key, &setting.value],
            ["network.latency.east-west", "50ms"]
        );
    }
    let vary = [("network.latency.west-east", vec!["10ms", "90ms"])];
    let result = Comparison::new(&scenario, &vary, 0..1).unwrap().run(|| {});
    let [near, far] = [0, 1].map(|it| result.variants[it].latency_ms.p99.unwrap());
    assert!(near < 100.0 && far > 180.0, "{near} {far}");
}

#[test]
fn chaos_keeps_the_hosts_of_the_regions_and_its_runs_replay() {
    let scenario = read(&format!("{TWO}\n[chaos]")).unwrap();
    for seed in 0..8 {
        let first = scenario.run(seed);
        assert_eq!(first.result().hosts, 3);
        let again = Scenario::parse("again", &first.replay_file()).unwrap();
        assert_eq!(again.run(seed).result().digest, first.result().digest);
    }
}

#[test]
fn shrinking_keeps_the_distance_only_if_the_failure_needs_it() {
    let shrunk = |name, changes: &[(&str, &str)]| {
        let scenario = Scenario::named(name)
            .unwrap()
            .set_all(changes.iter().copied());
        let small = scenario.unwrap().shrink(1, |_, _| {}).unwrap();
        small.file().to_owned()
    };
    let needless = [
        (
            "network",
            "{regions = {a = [1], b = [2]}, latency = {a-b = '1ms'}}",
        ),
        ("promises", "linearizable"),
        ("workload.rate", "5"),
    ];
    assert!(!shrunk("stale-read", &needless).contains("network"));
    // Across an ocean, the first elections take longer than this.
    let needed = [("recovery_time", "1500ms")];
    assert!(shrunk("three-regions", &needed).contains("america-asia"));
}

#[test]
fn the_longest_latency_that_is_accepted_breaks_no_promise() {
    for kind in "queue topic znode lock register set stream events pipeline".split(' ') {
        let at = |millis: u32| {
            let text = format!(
                "duration = '15s'\nworkload = {{kind = '{kind}', rate = 5}}\n\
                 hardware.socket_buffer_bytes = 1024\n\
                 fault = [{{kind = 'crash', at = '12s', for = '1s', targets = 'all'}}]\n\
                 [network]\nregions = {{a = [1], b = [2], c = [3]}}\n\
                 latency = {{a-b = 'T', a-c = 'T', b-c = 'T'}}"
            );
            Scenario::parse(kind, &text.replace('T', &format!("{millis}ms")))
        };
        let refused = (150..).step_by(5).find(|it| at(*it).is_err()).unwrap();
        let refusal = at(refused).unwrap_err().to_string();
        assert!(
            refused > 150 && refusal.contains("`network.latency."),
            "{refusal}"
        );
        run(&at(refused - 5).unwrap(), 1);
    }
}

#[test]
fn the_stores_session_timeout_grows_with_the_distance_unless_it_is_given() {
    let far = read(TWO).unwrap().set("network.latency.east-west", "150ms");
    let [near, far] = [read(TWO).unwrap(), far.unwrap()];
    let timeout = |scenario: &Scenario| {
        let mut settings = scenario.settings().iter();
        settings
            .find(|it| it.key == "store.session_timeout")
            .unwrap()
            .value
            .clone()
    };
    assert_eq!([timeout(&near), timeout(&far)], ["4s", "6s"]);
    let refusal = far
        .set("store.session_timeout", "4s")
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("must be at least 5s 4"), "{refusal}");
}

#[test]
fn a_mistake_is_refused_with_its_cause() {
    let regions = "regions = {east = [1, 2], west = [3]}";
    let latency = |pairs| format!("{regions}\nlatency = {{{pairs}}}");
    let target =
        |network, name| format!("{network}\n[[fault]]\nkind = 'crash'\ntargets = '{name}'");
    for (network, cause) in [
        ("regions = [1]".into(), "`regions` must be a table"),
        (
            "regions = {a = [1], b = [1]}".into(),
            "host 1 is in both `a` and `b`",
        ),
        ("regions = {a = [1, 1]}".into(), "lists host 1 twice"),
        (
            "regions = {a = [4]}".into(),
            "lists 4, which is not a host; `hosts` is 3",
        ),
        ("regions = {a = [0]}".into(), "lists 0, which is not a host"),
        ("regions = {a = []}".into(), "has no hosts"),
        (
            "regions = {a = [1], A = [2]}".into(),
            "name the same region",
        ),
        ("regions = {'a.b' = [1]}".into(), "letters, digits"),
        ("region = {a = [1]}".into(), "did you mean `regions`?"),
        ("latency = {a-b = '1ms'}".into(), "needs its two regions"),
        (
            latency("east-wets = '1ms'"),
            "unknown region `wets`; did you mean `west`?",
        ),
        (latency("east = '1ms'"), "such as \"east-west\""),
        (latency("east-east = '1ms'"), "names one region twice"),
        (
            latency("east-west = '1ms', west-east = '1ms'"),
            "is given twice",
        ),
        (latency("east-west = 35"), "has no unit"),
        (latency("east-west = '11s'"), "from 0s to 10s"),
        (target(regions, "region:north"), "unknown region `north`"),
        (target(regions, "west"), "write \"region:west\""),
        (target("", "region:west"), "needs a region"),
    ] {
        let refusal = read(&network).unwrap_err();
        assert!(
            refusal.starts_with("regions:") && refusal.contains(cause),
            "{refusal}"
        );
    }
    let ambiguous = "hosts = 4\nworkload.kind = 'register'\n[network]\n\
                     regions = {a = 1, a-b = 2, b-c = 3, c = 4}\nlatency = {a-b-c = '1ms'}";
    let refusal = Scenario::parse("regions", ambiguous)
        .unwrap_err()
        .to_string();
    assert!(
        refusal.contains("could join `a` and `b-c`, or `a-b` and `c`"),
        "{refusal}"
    );
}
