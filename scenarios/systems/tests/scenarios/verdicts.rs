//! A verdict, and the figures and sentences beside it, are true of the run.

use std::{rc::Rc, sync::Arc, time::Duration};

use caplab_core::{
    Catalog, Client, Evidence, Operation, Outcome, Run, Scenario, Seat, Service, Site, Sweep,
    Verdict, Workload,
};
use caplab_env::Env;
use caplab_history::{Check, Completion, Finding};
use futures::future::LocalBoxFuture;
use serde_json::json;

fn scenario(workload: &str, rest: &str) -> Scenario {
    let text = format!("duration = '30s'\nworkload.kind = '{workload}'\n{rest}");
    Scenario::parse("case", &text).unwrap()
}

/// A partition from 5 s to 25 s, with further `keys`.
fn cut(workload: &str, keys: &str) -> Run {
    let fault = format!("fault = [{{ kind = 'partition', at = '5s', for = '20s', {keys} }}]");
    scenario(workload, &fault).run(1)
}

fn built_in(name: &str) -> Run {
    let scenario = Scenario::named(name).unwrap();
    scenario.run(scenario.seed())
}

fn assert_told(run: &Run, words: &str) {
    let story = run.story();
    assert!(
        story.iter().any(|it| it.contains(words)),
        "{words}: {story:#?}"
    );
}

#[test]
fn a_failover_is_the_same_whichever_end_names_the_leader() {
    let (leader, others) = (
        "['coordinator:leader:host']",
        "['coordinator:followers:host']",
    );
    let failovers = |near, far, one_way| {
        let run = cut(
            "znode",
            &format!("targets = {near}, from = {far}, one_way = {one_way}"),
        );
        run.result().failovers_ms.clone()
    };
    assert_eq!(
        failovers(leader, others, false),
        failovers(others, leader, false)
    );
    for one_way in [false, true] {
        for (near, far) in [(leader, others), (others, leader)] {
            let times = failovers(near, far, one_way);
            // A silent peer is given up after about four seconds.
            let is_a_timeout = matches!(times[..], [3_500.0..=5_000.0]);
            assert!(is_a_timeout, "{near} from {far}, {one_way}: {times:?}");
        }
    }
}

#[test]
fn each_row_of_a_bridge_says_whose_clients_it_shows() {
    let timeline = cut("register", "targets = ['host-1'], from = ['host-2']").timeline();
    let rows = timeline.lines().filter_map(|it| it.split_once(" ok "));
    let names: Vec<_> = rows.map(|(name, _)| name.trim()).collect();
    assert_eq!(names, ["host-1", "host-2", "host-3"], "{timeline}");
}

#[test]
fn a_run_or_a_sweep_that_no_fault_struck_is_undecided() {
    let too_late = "fault = [{ kind = 'power-loss', targets = ['all'], at = '35s' }]";
    for (rest, planned, cause) in [
        (too_late, 1, "the load ended first"),
        (
            "hosts = 1\nchaos.kinds = ['disk-wipe']",
            0,
            "chaos drew none",
        ),
    ] {
        let scenario = scenario("queue", rest);
        let run = scenario.run(1);
        assert_eq!(run.result().verdict, Verdict::Unknown);
        assert_eq!(json!(run.result())["reason"], "no fault struck");
        let text = run.to_string();
        assert!(
            text.contains("UNKNOWN: no fault struck") && text.contains(cause),
            "{text}"
        );

        let sweep = scenario.sweep(0..2);
        assert_eq!((sweep.verdict(), sweep.unknown), (Verdict::Unknown, 2));
        assert_eq!(
            json!(sweep)["faults"],
            json!({"planned": 2 * planned, "struck": 0})
        );
    }
}

#[test]
fn a_run_that_plans_no_fault_passes() {
    assert_eq!(scenario("znode", "").run(1).result().verdict, Verdict::Pass);
}

#[test]
fn a_sweep_counts_the_faults_that_struck() {
    let faults = "fault = [{ kind = 'crash', targets = ['host-1'], at = '5s', for = '1s' }, \
                  { kind = 'crash', targets = ['host-2'], at = '35s' }]";
    let sweep = scenario("znode", faults).sweep(0..3);
    assert_eq!(sweep.verdict(), Verdict::Pass);
    assert!(sweep.to_string().contains("6 planned, 3 struck"), "{sweep}");
}

#[test]
fn nothing_is_served_during_a_blackout() {
    let run = built_in("power-outage");
    let shares = run.result().availability;
    assert_eq!(shares.during_faults, Some(0.0));
    assert!(
        shares.overall > 0.9,
        "most requests wait it out: {shares:?}"
    );
    assert_told(&run, "operations served (0.0%). Another ");
}

#[test]
fn a_short_cut_is_not_served_by_waiting_it_out() {
    let fault =
        "fault = [{ kind = 'partition', at = '5s', for = '3s', targets = ['kv:follower:host'] }]";
    let run = scenario("register", fault).run(1);
    assert_eq!(run.result().availability.minority, Some(0.0));
    assert_told(&run, "on the minority side had 0 of ");
}

#[test]
fn a_fault_is_not_told_as_over_while_another_keeps_it_up() {
    for kind in ["partition", "crash", "pause", "foreign-disk", "slow-disk"] {
        let fault =
            |at| format!("{{ kind = '{kind}', at = '{at}s', for = '4s', targets = ['host-1'] }}");
        let story = scenario("znode", &format!("fault = [{}, {}]", fault(5), fault(7)))
            .run(1)
            .story();
        let mut overlaps = story.iter().filter(|it| it.contains("overlapped"));
        assert!(
            overlaps.next().is_some_and(|it| it.starts_with("At 9.0 s")),
            "{story:#?}"
        );
        assert_eq!(overlaps.next(), None);
    }
}

#[test]
fn a_pass_that_lost_messages_says_so_first() {
    let run = built_in("async-replication-loss");
    assert_eq!(run.result().verdict, Verdict::Pass);
    let lost = &run.result().measures["deliveries"]["lost"];
    let text = run.to_string();
    let lead = text.split("\n\n").nth(1).unwrap();
    assert!(
        lead.starts_with(&format!("{lost} acknowledged messages were lost")),
        "{lead}"
    );
    assert!(
        lead.ends_with("These settings do not promise otherwise."),
        "{lead}"
    );
}

#[test]
fn a_message_that_two_subscribers_miss_is_one_lost_message() {
    let rest = "store.sync = 'local_mem'\n\
                fault = [{ kind = 'power-loss', at = '8s', for = '3s', targets = ['all'] }]";
    // A disk may happen to have written everything.
    let mut runs = (1..10).map(|seed| scenario("topic", rest).run(seed));
    let run = runs.find(|it| it.result().violated("no-loss")).unwrap();
    let copies = run.result().measures["deliveries"]["lost"]
        .as_u64()
        .unwrap();
    let lead = format!("\n{} acknowledged messages were lost to one", copies / 2);
    assert!(run.to_string().contains(&lead), "{run}");
    assert_told(&run, "took on data that it later lost");
}

#[test]
fn a_fault_on_a_process_that_is_down_is_told_as_such() {
    let faults = "fault = [{ kind = 'crash', at = '3s', for = '9s', targets = ['coordinator-1'] }, \
                  { kind = 'pause', at = '5s', for = '1s', targets = ['coordinator-1'] }]";
    let run = scenario("znode", faults).run(1);
    assert_told(&run, "was paused. But coordinator-1 had not been running.");
}

#[test]
fn no_broker_is_credited_with_an_asynchronous_send() {
    let run = built_in("async-send-loss");
    let checks = &run.result().checks;
    let loss = checks.iter().find(|it| it.name == Check::NoLoss).unwrap();
    let witness = loss.witness.as_ref().unwrap().to_string();
    assert!(
        !witness.contains("broker-") && !witness.contains("acknowledged"),
        "{witness}"
    );
    assert!(
        !run.story().concat().contains("more messages"),
        "{:#?}",
        run.story()
    );
}

#[test]
fn a_late_write_is_explained_by_its_holders_pause() {
    let run = built_in("paused-lock-holder");
    assert_told(&run, "while it held the lock");
    assert_told(&run, "had been paused from");
    assert!(run.timeline().contains("holder paused"));
}

#[test]
fn a_sweep_keeps_each_sentence_with_its_check() {
    let scenario = Scenario::named("async-replication-loss").unwrap();
    let scenario = scenario
        .set("promises", "['no-loss', 'no-duplicates']")
        .unwrap();
    let html = scenario.sweep(1..2).report().html();
    let run = scenario.run(1);
    assert_eq!(run.result().broken_promises().count(), 2);
    for check in run.result().broken_promises() {
        let group = html
            .split_once(&format!(r#""check":"{}""#, check.name))
            .unwrap()
            .1;
        let summary = group.split_once(r#""summary":"#).unwrap().1;
        let own = json!(check.witness.as_ref().unwrap().summary).to_string();
        assert!(summary.starts_with(&own), "{}: {summary:.200}", check.name);
    }
}

/// Servers that panic after five seconds, and clients that need none.
struct Doomed;

impl Service for Doomed {
    fn name(&self) -> &'static str {
        "doomed"
    }

    fn ports(&self) -> Vec<u16> {
        Vec::new()
    }

    fn start(&self, env: Env, _: &Site) -> LocalBoxFuture<'static, Result<(), String>> {
        Box::pin(async move {
            env.sleep(Duration::from_secs(5)).await;
            panic!("as planned")
        })
    }
}

impl Workload for Doomed {
    fn services(&self) -> Vec<Arc<dyn Service>> {
        vec![Arc::new(Self)]
    }

    fn clients(&self, seats: Vec<Seat>) -> Vec<Rc<dyn Client>> {
        seats
            .into_iter()
            .map(|it| Rc::new(Idler(it)) as _)
            .collect()
    }

    fn checks(&self) -> Vec<Check> {
        Vec::new()
    }

    fn judge(&self, check: Check, _: &Evidence<'_>) -> Finding {
        unreachable!("{check} was not asked for")
    }
}

struct Idler(Seat);

impl Client for Idler {
    fn operation(&self, _: Operation) -> LocalBoxFuture<'_, Outcome> {
        Box::pin(async {
            self.0
                .recorder
                .invoke("idle", (), ())
                .complete(Completion::ok())
        })
    }
}

#[test]
fn a_run_that_halts_is_drawn_up_to_the_halt() {
    let catalog = Catalog::new().with("doomed", |_| Ok(Doomed));
    let text = "duration = '60s'\nworkload.kind = 'doomed'\n\
                fault = [{ kind = 'latency', at = '1s', for = '50s', targets = ['all'] }]";
    let run = Scenario::parse_with("doomed", text, catalog)
        .unwrap()
        .run(1);
    assert!(run.result().violated(Check::NoPanic) && run.result().simulated_s <= 5.0);
    assert_told(&run, "the run halted");
    assert!(
        !run.story().concat().contains("ended"),
        "{:#?}",
        run.story()
    );
    assert!(run.to_string().contains("1.000 to the halt"), "{run}");
    let timeline = run.timeline();
    let ticks = timeline.lines().next().unwrap().split_whitespace();
    let last_tick = ticks.filter_map(|it| it.parse::<f64>().ok()).next_back();
    assert!(last_tick.is_some_and(|it| it <= 5.0), "{timeline}");
}

#[test]
fn replicas_that_never_get_a_master_again_are_not_accused_of_stale_reads() {
    let chaos = Scenario::named("kv-primary-chaos").unwrap();
    let stuck = chaos.plant("stale-election-view").unwrap();
    let sweep = Sweep::new([stuck], 0..80).run(|_| {});
    assert!(sweep.violations.contains_key(&Check::Recovers), "{sweep}");
    assert!(
        !sweep.violations.contains_key(&Check::Linearizable),
        "{sweep}"
    );
}
