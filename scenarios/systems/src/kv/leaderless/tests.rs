//! Each check fails when a node does less than the rules say.

use std::time::Duration;

use caplab_env::{Address, Env};
use caplab_kv::{
    Client,
    leaderless::{
        self, Config,
        reports::{Answer, Content, Purpose, Question, Report, Stamp, State},
    },
};

use super::DIRECTORY;

fn config(hosts: u16) -> Config {
    let members = (1..=hosts).map(|it| Address::new(format!("host-{it}"), 16379));
    Config::new(
        1,
        members.collect(),
        Address::new("host-1", 6379),
        DIRECTORY.into(),
    )
}

fn violations(rules: Config, server: impl AsyncFn(Env) + Send + Sync + 'static) -> Vec<String> {
    let invariants = super::invariants(&rules);
    crate::staged::violations("kv", invariants, async move |env, _| server(env).await)
}

/// Runs a lone node that soon forgets its deletes, and deletes a key there.
async fn delete(env: Env) {
    let mut config = config(1);
    config.tombstone_grace = Duration::from_millis(100);
    let client = Client::new(&env, vec![config.listen.clone()], 0);
    let node = leaderless::run(env.clone(), config);
    env.spawn(async { node.await.unwrap() });
    env.sleep(Duration::from_millis(500)).await;
    let deadline = env.now() + Duration::from_secs(1);
    client.delete(b"k", deadline).await.unwrap();
}

#[test]
fn a_purge_must_wait_for_the_grace_period() {
    let mut rules = config(1);
    assert_eq!(violations(rules.clone(), delete), ["tombstones-kept"]);
    rules.tombstone_grace = Duration::from_millis(100);
    assert_eq!(violations(rules, delete), [""; 0]);
}

#[test]
fn one_answer_is_no_quorum_of_two() {
    let mut rules = config(1);
    (rules.w, rules.tombstone_grace) = (2, Duration::ZERO);
    assert_eq!(violations(rules, delete), ["quorums-met"]);
}

#[test]
fn an_answer_needs_the_disk() {
    let answers = async |env: Env| {
        let (value, written_at) = (Some("v".into()), 0);
        let (counter, actor) = (1, 1);
        let state = State::single(Stamp { counter, actor }, Content { value, written_at });
        let (purpose, question) = (
            Purpose::Round(1),
            Question::Store("k".into(), state, Duration::ZERO, None),
        );
        (env.instruments()).state(|| Report::Received(None, purpose, question));
        (env.instruments()).state(|| Report::Answered(None, purpose, Answer::Stored));
    };
    assert_eq!(violations(config(1), answers), ["copies-kept"]);
}

#[test]
fn an_empty_replica_must_refill_before_it_serves() {
    let serves = async |env: Env| {
        for report in [
            Report::Starting,
            Report::Opened,
            Report::Serving(Vec::new()),
        ] {
            env.instruments().state(|| report);
        }
    };
    assert_eq!(violations(config(3), serves), ["fit-to-serve"]);
}
