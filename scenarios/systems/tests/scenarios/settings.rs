//! Any settings within their ranges keep their promises, or are refused by name.
//!
//! The keys and their ranges are those that the scenario reader offers, so a new key is drawn too.
//! `CAPLAB_DRAWS=1000..5000` runs other draws, and more.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use caplab_core::{RunResult, Scenario, Setting, Verdict};
use caplab_faults::{Kind, Random, stream};
use caplab_history::Check;
use rand::{
    Rng,
    seq::{IndexedRandom, SliceRandom},
};

const WORKLOADS: [&str; 11] = [
    "workload.kind = 'queue'",
    "workload.kind = 'topic'",
    "workload.kind = 'znode'",
    "workload.kind = 'lock'",
    "workload.kind = 'register'",
    "workload.kind = 'register'\nkv.mode = 'leaderless'",
    "workload.kind = 'set'",
    "workload.kind = 'set'\nkv.mode = 'leaderless'",
    "workload.kind = 'stream'",
    "workload.kind = 'events'",
    "workload.kind = 'pipeline'",
];
/// A short `recovery_time` is a demand that a cluster may rightly fail.
const NOT_DRAWN: [&str; 2] = ["seed", "recovery_time"];
/// About how many messages a run may take. A value that would cost more is drawn again.
const BUDGET: f64 = 100_000.0;
/// Beyond these, a few draws get a far larger budget.
const USUAL_DRAWS: u64 = 132;

#[derive(Default)]
struct Coverage {
    offered: BTreeSet<String>,
    changed: BTreeSet<String>,
    accepted: usize,
    refused: usize,
}

/// A setting's text as a number, with a duration in seconds.
fn number(text: &str) -> Option<f64> {
    let duration = || Some(humantime::parse_duration(text).ok()?.as_secs_f64());
    text.parse().ok().or_else(duration)
}

/// One of the ends of a range, or a value of any size between them.
fn draw_value(setting: &Setting, random: &mut Random) -> String {
    let Some(ends @ [least, most]) = &setting.range else {
        return setting.choices.choose(random).unwrap().clone();
    };
    if random.random_bool(0.3) {
        return ends.choose(random).unwrap().clone();
    }
    let [low, high] = [least, most].map(|it| number(it).unwrap());
    let is_whole = most.parse::<i64>().is_ok();
    let smallest = low.max(if is_whole { 1.0 } else { 0.001 }).min(high);
    let value = smallest * (high / smallest).powf(random.random());
    match most.parse::<f64>() {
        Ok(_) if is_whole => format!("{value:.0}"),
        Ok(_) => format!("{value:.3}"),
        Err(_) if value > 3.0 => format!("{value:.0}s"),
        Err(_) => format!("{:.0}ms", value * 1e3),
    }
}

/// A rough count of a run's messages: heartbeats for as long as it may wait, and the load.
fn cost(scenario: &Scenario, longest_delay: f64) -> f64 {
    let settings = scenario.settings().iter();
    let values: BTreeMap<_, _> = settings.map(|it| (&*it.key, number(&it.value))).collect();
    let of = |key: &str| values.get(key).copied().flatten().unwrap_or(0.0);
    let (hosts, clients) = (of("hosts"), of("workload.clients"));
    let periods = [
        "coordinator.tick_time",
        "store.session_timeout",
        "stream.replica_lag",
        "analytics.session_timeout",
        "workload.inactivity",
        "kv.anti_entropy",
    ];
    let period = (periods.map(of).into_iter().filter(|it| *it > 0.0)).fold(2.0, f64::min) / 2.0;
    let sessions = values.keys().filter(|it| it.ends_with("session_timeout"));
    let waits = [
        "duration",
        "workload.timeout",
        "workload.hold",
        "workload.pause",
    ];
    let ticks = of("coordinator.init_limit") + of("coordinator.sync_limit");
    let time = sessions.chain(&waits).map(|it| of(it)).sum::<f64>()
        + longest_delay
        + of("coordinator.tick_time") * ticks
        // No run waits for a round that takes a day.
        + Some(of("kv.anti_entropy") * hosts).filter(|it| *it < 3e4).unwrap_or(0.0);
    // A cluster that stays down is given several of each timeout.
    let time = time
        * if scenario.promises().contains(&Check::Recovers) {
            1.0
        } else {
            5.0
        };
    let links = hosts * (hosts + of("stream.partitions")) + clients;
    let each = 10.0 * hosts + of("workload.message_bytes") / 100.0;
    // Elections and reconnections at the start.
    10.0 * hosts * (hosts * hosts + 5.0 * clients)
        + links * time / period
        + scenario.operations() as f64 * each
        + of("workload.keys") * (hosts + clients) * 4.0
}

/// Faults by name, one of them lasting through recovery, and the longest delay among them.
fn draw_faults(random: &mut Random) -> (String, f64) {
    let delay = 3_600f64.powf(random.random_range(-0.8..1.0)).min(3_600.0);
    let mut fault = |at: &str| {
        let kind = *Kind::ALL.choose(random).unwrap();
        let more = match kind {
            Kind::Latency | Kind::SlowDisk => format!(", delay = '{:.0}ms'", delay * 1e3),
            Kind::PacketLoss => format!(", share = {:.2}", random.random::<f64>()),
            Kind::ClockSkew => format!(", drift = {:.1}", random.random_range(-0.9..=10.0)),
            _ => String::new(),
        };
        let host = random.random_range(1..=3);
        format!("{{kind = '{kind}', at = '{at}', targets = ['host-{host}']{more}}}")
    };
    let text = format!("fault = [{}, {}]", fault("2s"), fault("recovery"));
    let has_delay = text.contains("delay");
    (text, if has_delay { delay } else { 0.0 })
}

/// A refusal names a setting in its reason, and not only in the place that it points at. That is
/// the changed `key`, or else one that the change has brought into play.
fn assert_names_keys(scenario: &Scenario, key: &str, refusal: &str) {
    let (place, reason) = refusal.split_once(": ").unwrap();
    let names = |key: &str| reason.contains(&format!("{}`", key.rsplit('.').next().unwrap()));
    let mut others = scenario.settings().iter().map(|it| &*it.key);
    let is_indirect = ["hosts", "kv.mode"].contains(&key) && others.any(names);
    assert!(names(key) || is_indirect, "{key}: {place}: {reason}");
}

/// The scenario with the shortest duration above a `refused` one that is accepted, within a tenth.
/// If any setting is wrongly let through, it is this one.
fn least_accepted(scenario: &Scenario, key: &str, refused: &str) -> Option<Scenario> {
    let refused = humantime::parse_duration(refused).ok()?;
    let longer = (1..80).map(|it| refused.mul_f64(1.1f64.powi(it)).as_millis());
    longer
        .into_iter()
        .find_map(|it| scenario.set(key, format!("{it}ms")).ok())
}

fn draw(seed: u64, coverage: &mut Coverage) -> Scenario {
    let random = &mut stream(seed, "settings");
    let (faults, delay) = match random.random_range(0..4) {
        0 => (String::new(), 0.0),
        1 => draw_faults(random),
        _ => ("chaos = {}".to_owned(), 0.0),
    };
    let workload = WORKLOADS[seed as usize % WORKLOADS.len()];
    let text = format!("duration = '8s'\nworkload.rate = 10\n{workload}\n{faults}\n");
    let mut scenario = Scenario::parse("draw", &text).unwrap();
    let mut keys = Vec::from_iter(scenario.settings().iter().map(|it| it.key.clone()));
    keys.retain(|it| !NOT_DRAWN.contains(&&**it));
    coverage.offered.extend(keys.iter().cloned());
    keys.retain(|it| it != "hosts" || !faults.contains("host-"));
    keys.shuffle(random);
    // One odd setting among the defaults, or many together.
    let share = *[0.15, 0.4, 0.9].choose(random).unwrap();
    keys.retain(|_| random.random_bool(share));
    let is_large = seed >= USUAL_DRAWS && random.random_ratio(1, 30);
    let budget = BUDGET.max(2.0 * cost(&scenario, delay)) * if is_large { 30.0 } else { 1.0 };
    for key in keys {
        for _ in 0..3 {
            let setting = scenario.settings().iter().find(|it| it.key == key);
            let value = draw_value(setting.unwrap(), random);
            let changed = scenario.set(&key, &value).or_else(|refusal| {
                assert_names_keys(&scenario, &key, &refusal.to_string());
                coverage.refused += 1;
                least_accepted(&scenario, &key, &value).ok_or(refusal)
            });
            if let Some(changed) = changed.ok().filter(|it| cost(it, delay) <= budget) {
                scenario = changed;
                coverage.changed.insert(key);
                coverage.accepted += 1;
                break;
            }
        }
    }
    scenario
}

/// A run may prove nothing: its load may all time out, or its faults miss. Then it is undecided,
/// though never for a check that it promised.
fn complaint(result: &RunResult) -> Option<String> {
    let recovers = result.checks.iter().find(|it| it.name == Check::Recovers)?;
    let may_stay_down = !recovers.promised && recovers.is_violated();
    let mut promised = result.checks.iter().filter(|it| it.promised);
    let check = promised.find(|it| it.is_violated() || it.reason.is_some() && !may_stay_down)?;
    let witness = check.witness.as_ref().map(|it| it.summary.clone());
    Some(format!(
        "{}: {}",
        check.name,
        witness.or(check.reason.clone())?
    ))
}

/// The text of each page in `folder` and the folders below it.
fn pages(folder: &Path) -> Vec<String> {
    let mut texts = Vec::new();
    for path in folder.read_dir().unwrap().map(|it| it.unwrap().path()) {
        if path.is_dir() {
            texts.extend(pages(&path));
        } else if path.extension().is_some_and(|it| it == "md") {
            texts.push(fs::read_to_string(path).unwrap());
        }
    }
    texts
}

/// The keys in those tables of the manual that are headed "Key of `[table]`".
fn documented_keys() -> BTreeSet<String> {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    let mut keys = BTreeSet::new();
    for page in pages(&docs) {
        for table in page.split("| Key of `[").skip(1) {
            let (name, rows) = table.split_once(']').unwrap();
            let rows = rows.lines().skip(2).map_while(|it| it.split('|').nth(1));
            let quoted = rows.flat_map(|it| it.split('`').skip(1).step_by(2));
            keys.extend(quoted.map(|key| format!("{name}.{key}")));
        }
    }
    keys
}

#[test]
fn any_settings_keep_their_promises_or_are_refused_by_name() {
    let draws = std::env::var("CAPLAB_DRAWS").unwrap_or_else(|_| format!("0..{USUAL_DRAWS}"));
    let (first, end) = draws.split_once("..").expect("a range, such as 0..1000");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let (mut coverage, mut failures) = (Coverage::default(), Vec::new());
    let (mut passes, mut promises) = (0, 0);
    for seed in seeds.clone() {
        let scenario = draw(seed, &mut coverage);
        let run = scenario.run(seed);
        passes += usize::from(run.result().verdict == Verdict::Pass);
        promises += usize::from(scenario.promises().contains(&Check::Recovers));
        if let Some(complaint) = complaint(run.result()) {
            println!("Draw {seed}: {complaint}\n{}\n", run.replay_file());
            failures.push(seed);
        }
    }
    let (
        draws,
        Coverage {
            accepted, refused, ..
        },
    ) = (seeds.count(), &coverage);
    println!(
        "{draws} draws, {passes} passes, {promises} promise recovery; {accepted} values accepted, {refused} refused"
    );
    assert!(failures.is_empty(), "these draws failed: {failures:?}");
    assert!(passes * 4 >= draws * 3 && promises * 4 >= draws * 3);
    assert!(*refused > 0 && refused * 5 < *accepted);
    assert_eq!(coverage.changed, coverage.offered);
    let documented = documented_keys();
    let missed = Vec::from_iter(documented.difference(&coverage.changed));
    assert!(
        documented.len() > 30 && missed == ["workload.kind"],
        "{missed:?}"
    );
}
