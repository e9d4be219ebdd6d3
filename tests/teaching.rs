//! Reports and the course. `tests/browser` looks at the pages themselves.

use std::process::{Command, Stdio};

use caplab::{Report, Scenario, Sweep};
use caplab_teach::Lesson;

fn caplab() -> Command {
    Command::new(env!("CARGO_BIN_EXE_caplab"))
}

macro_rules! lessons {
    ($($name:ident,)*) => {
        $(#[test]
        fn $name() {
            let taught = Lesson::find(stringify!($name)).unwrap().teach(None).unwrap();
            taught.check_exercise().unwrap();
        })*

        #[test]
        fn are_all_tested() {
            assert_eq!([$(stringify!($name)),*].len(), Lesson::all().len());
        }
    };
}

/// Each fails unless its runs bear out every claim of its text and of its exercise.
mod lessons {
    use super::*;

    lessons! {
        cap,
        choosing_consistency,
        choosing_availability,
        latency,
        quorums,
        asynchronous_replication,
        memory_and_disk,
        stale_reads,
        clocks,
        fencing,
        tuning,
        end_to_end,
        in_sync_sets,
        regions,
        partial_partition,
        rolling_restart,
    }

    /// These show no rare anomaly, so a student may give them any seed.
    #[test]
    fn about_the_leaders_place_hold_on_other_seeds() {
        for name in ["regions", "partial-partition", "rolling-restart"] {
            let lesson = Lesson::find(name).unwrap();
            let answer = lesson.teach(None).unwrap().answer();
            for seed in 2..=6 {
                let taught = lesson.teach(Some(seed)).unwrap();
                taught.check_exercise().unwrap();
                assert_eq!(taught.answer(), answer, "{name}, seed {seed}");
            }
        }
    }
}

#[test]
fn a_lesson_needs_no_terminal_and_quotes_its_own_run() {
    let output = caplab()
        .args(["learn", "4"])
        .stdin(Stdio::null())
        .output()
        .unwrap();
    assert!(output.status.success());
    let text = String::from_utf8(output.stdout).unwrap().replace('\n', " ");
    let scenario = Scenario::named("quorum-latency").unwrap();
    let run = scenario
        .set_all([("kv.r", "1"), ("kv.w", "1")])
        .unwrap()
        .run(scenario.seed());
    let median = run.result().latency_ms.p50.unwrap();
    assert!(text.contains(&format!("took {median:.1} ms")), "{text}");
    assert!(
        text.contains("Predict:") && text.contains("caplab run quorum-latency"),
        "{text}"
    );
}

#[test]
fn an_unknown_lesson_is_refused() {
    for (lesson, advice) in [("99", "from 1 to 16"), ("fensing", "`fencing`")] {
        let output = caplab().args(["learn", lesson]).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8(output.stderr).unwrap().contains(advice));
    }
}

#[test]
fn the_story_counts_what_the_history_holds() {
    let run = Scenario::named("stale-read").unwrap().run(1);
    let fault = &run.result().faults[0];
    let server = fault.hit[0].replace("host", "kv");
    let [start, end] = [fault.start_s, fault.end_s].map(|it| (it.unwrap() * 1e9) as u64);
    let reads = run.history().operations().filter(|it| {
        let answer = it.acknowledgement().filter(|it| it.time < end);
        it.f() == "read"
            && it.invocation.time >= start
            && answer.is_some_and(|it| it.node.as_deref() == Some(&server))
    });
    let sentence = format!("While cut off, {server} answered {} reads", reads.count());
    assert!(
        run.story().iter().any(|it| it.contains(&sentence)),
        "{sentence}: {:#?}",
        run.story()
    );
}

#[test]
fn the_timeline_shows_who_led_and_who_was_served() {
    let run = Scenario::named("zookeeper-failover").unwrap().run(1);
    let timeline = run.timeline();
    let row = |name: &str| {
        let row = timeline
            .lines()
            .find(|it| it.trim_start().starts_with(name));
        Vec::from_iter(row.unwrap().chars().skip(19))
    };
    let deposed = row(&run.result().faults[0].hit[0].replace("host", "coordinator"));
    let late_in_the_cut = row("partition").len() - 3;
    assert_eq!(
        [deposed[0], deposed[late_in_the_cut], deposed[59]],
        ['L', '?', '-'],
        "{timeline}"
    );
    assert_eq!(
        [
            row("majority")[late_in_the_cut],
            row("minority")[late_in_the_cut]
        ],
        ['█', '.'],
        "{timeline}"
    );
    assert!(
        timeline.lines().all(|it| it.chars().count() <= 80),
        "{timeline}"
    );
}

#[test]
fn detail_does_not_change_a_run() {
    let shortened = |name| {
        Scenario::named(name)
            .unwrap()
            .set("duration", "8s")
            .unwrap()
    };
    let scenarios = ["activemq-chaos", "zookeeper-chaos", "kv-leaderless-chaos"].map(shortened);
    // The first of a seed's two runs has no detail, and the second has.
    Sweep::new(scenarios, 0..2)
        .check_determinism(true)
        .run(|_| {})
        .assert_passed();
}

#[test]
fn a_report_of_too_much_is_cut_and_says_so() {
    let fault = |number| {
        format!("[[fault]]\nkind = 'latency'\nat = '{number}ms'\nfor = '1ms'\ntargets = ['all']\n")
    };
    let text = format!(
        "description = '{}'\nduration = '2s'\n[workload]\nkind = 'znode'\n{}",
        "<".repeat(Report::LARGEST / 4),
        String::from_iter((0..500).map(fault)),
    );
    let page = Scenario::parse("crowded", &text)
        .unwrap()
        .run(1)
        .report()
        .html();
    assert!(page.len() < Report::LARGEST);
    for admission in ["Of 500 faults", "Long texts end in", "The story skips"] {
        assert!(page.contains(admission), "{admission}");
    }
}
