//! Whole runs of each workload on toys, which answer in the client's own task and need no guest.

mod logs;
mod services;
mod sets;
mod stores;

use std::{cell::RefCell, rc::Rc, sync::Arc, time::Duration};

use caplab_core::{
    Catalog, Client, Evidence, Invariant, Run, Scenario, Seat, Service, Site, Verdict, Workload,
};
use caplab_env::{Env, Role};
use caplab_faults::{Kind, node_name};
use caplab_sim::Mail;
use futures::{StreamExt, future::LocalBoxFuture};
use serde_json::{Value, json};

use super::{Audience, Jobs, Reply, Rules, Services, WORKLOADS, clients};

/// A whole cluster. It takes a host and a request, and gives the fields of the reply. With a `code`
/// that is an error, and `null` is no reply.
trait Toy: FnMut(&Env, usize, &Value) -> Value + 'static {}
impl<T: FnMut(&Env, usize, &Value) -> Value + 'static> Toy for T {}

type Shared = Rc<RefCell<dyn Toy>>;

struct Toys {
    rules: Box<dyn Rules>,
    /// Makes the toy of one run.
    make: Arc<dyn Fn() -> Shared + Send + Sync>,
}

struct Idle;

impl Service for Idle {
    fn name(&self) -> &'static str {
        "toy"
    }

    fn ports(&self) -> Vec<u16> {
        Vec::new()
    }

    fn start(&self, env: Env, _: &Site) -> LocalBoxFuture<'static, Result<(), String>> {
        env.instruments().role(Role::Peer, 0);
        Box::pin(std::future::pending())
    }
}

impl Workload for Toys {
    fn services(&self) -> Vec<Arc<dyn Service>> {
        vec![Arc::new(Idle)]
    }

    fn clients(&self, seats: Vec<Seat>) -> Vec<Rc<dyn Client>> {
        let (toy, audience) = ((self.make)(), self.rules.audience());
        clients(&*self.rules, seats, |seat, jobs| {
            seat.env
                .spawn(carry(seat.clone(), audience, toy.clone(), jobs));
        })
    }

    fn invariants(&self, _: &[Kind]) -> Vec<Invariant> {
        self.rules.invariants()
    }

    fn is_probed(&self) -> bool {
        self.rules.is_probed()
    }

    fn settling_time(&self) -> Duration {
        self.rules.settling_time()
    }

    /// Each call is a request and a reply, and a toy counts as sending three messages of its own.
    fn measures(&self, evidence: &Evidence<'_>) -> Vec<(&'static str, Value)> {
        let (calls, mut evidence) = (evidence.history.operations().len() as u64, *evidence);
        let (clients, servers) = (2 * calls, 3 * calls);
        evidence.mail =
            (self.rules.audience() == Audience::Nodes).then_some(Mail { clients, servers });
        self.rules.measures(&evidence)
    }
}

async fn carry(seat: Seat, audience: Audience, toy: Shared, mut jobs: Jobs) {
    while let Some(job) = jobs.next().await {
        if !job.is_wanted() {
            continue;
        }
        let (request, sent) = job.send();
        seat.env.sleep(Duration::from_millis(1)).await;
        let mut body = toy.borrow_mut()(&seat.env, sent.host(), &request);
        if body.is_null() {
            seat.env.sleep(sent.patience()).await;
            sent.give_up();
            continue;
        }
        body["in_reply_to"] = 1.into();
        body["type"] = match body.get("code") {
            Some(_) => "error".into(),
            None => format!("{}_ok", kind(&request)).into(),
        };
        let node = (audience == Audience::Nodes).then(|| node_name(sent.host()));
        let reply = Reply::read(&json!({"body": body}).to_string(), 1, &request);
        if let Err(flaw) = reply.and_then(|it| sent.answer(it, node.as_deref())) {
            return seat.console.refuse(flaw);
        }
    }
}

fn kind(request: &Value) -> &str {
    request["type"].as_str().unwrap()
}

/// `workload` is a kind, and any further lines of its table. There are three hosts.
fn scenario<T: Toy>(
    audience: Audience,
    workload: &str,
    make: impl Fn() -> T + Send + Sync + 'static,
) -> Result<Scenario, String> {
    let (kind, keys) = workload.split_once('\n').unwrap_or((workload, ""));
    let &(kind, read) = WORKLOADS.iter().find(|it| it.0 == kind).unwrap();
    let make: Arc<dyn Fn() -> Shared + Send + Sync> =
        Arc::new(move || Rc::new(RefCell::new(make())));
    let catalog = Catalog::empty().with(kind, move |top| {
        let (rules, make) = (read(top, audience)?, make.clone());
        Ok(Toys { rules, make })
    });
    let text = format!("duration = '10s'\n[workload]\nkind = '{kind}'\nrate = 30\n{keys}");
    Scenario::parse_with("toy", &text, catalog).map_err(|it| it.to_string())
}

fn run<T: Toy>(workload: &str, make: impl Fn() -> T + Send + Sync + 'static) -> Run {
    scenario(Audience::Nodes, workload, make).unwrap().run(1)
}

#[track_caller]
fn assert_passes<T: Toy>(workload: &str, make: impl Fn() -> T + Clone + Send + Sync + 'static) {
    for audience in [Audience::Nodes, Audience::Clients] {
        let scenario = scenario(audience, workload, make.clone()).unwrap();
        (0..3).for_each(|seed| scenario.run(seed).assert_passed());
    }
}

/// `check` is violated, and its witness has these `words`.
#[track_caller]
fn assert_violates(run: &Run, check: &str, words: &str) {
    let broken = run
        .result()
        .broken_promises()
        .find(|it| it.name.name() == check);
    let witness = broken.and_then(|it| it.witness.as_ref());
    assert!(
        witness.is_some_and(|it| it.summary.contains(words)),
        "{run}"
    );
}

fn always(reply: Value) -> impl Toy {
    move |_: &Env, _, _: &Value| reply.clone()
}

/// It echoes, but the third host gives `instead` for one request in `odds`.
fn echo(odds: u64, instead: Value) -> impl Toy {
    move |env: &Env, host, request: &Value| match host == 3 && env.random_below(odds) == 0 {
        true => instead.clone(),
        false => request.clone(),
    }
}

#[test]
fn an_echo_must_have_its_payload() {
    assert_passes("echo\navailability = 'total'", || echo(u64::MAX, json!({})));
    let run = run("echo", || echo(20, json!({"echo": "hello"})));
    assert_violates(&run, "same-payload", "n2 answered \"hello\"");
}

#[test]
fn availability_counts_errors_and_silence() {
    let refusing = || echo(5, json!({"code": 11}));
    assert_passes("echo\navailability = 0.8", refusing);
    let run_of_refusals = run("echo\navailability = 0.99", refusing);
    assert_violates(&run_of_refusals, "availability", "temporarily-unavailable");
    let silent = run("echo\navailability = 'total'", || echo(20, Value::Null));
    assert_violates(&silent, "availability", "sent to n2");
    // An echo needs no peer, so nothing excuses it.
    assert_violates(&run("echo", refusing), "availability", "sent to n2");
}

#[test]
fn ids_of_any_type_must_differ() {
    let ids = |id: fn(usize, u64) -> Value| {
        move || {
            let mut counts = [0; 4];
            move |_: &Env, host: usize, _: &Value| {
                counts[host] += 1;
                json!({"id": id(host, counts[host])})
            }
        }
    };
    assert_passes(
        "unique-ids",
        ids(|host, count| json!({"host": host, "count": count})),
    );
    assert_passes(
        "unique-ids",
        ids(|host, count| json!(u64::MAX - 4 * count - host as u64)),
    );
    assert_passes(
        "unique-ids",
        ids(|host, count| json!(count as f64 + host as f64 / 7.0)),
    );
    let run = run("unique-ids", ids(|_, count| json!(count)));
    assert_violates(&run, "unique-ids", "The id 1 was given out twice: by n");
}

#[test]
fn a_kind_of_request_that_never_succeeds_leaves_the_run_undecided() {
    let run = run("lin-kv", || {
        let mut store = stores::proxy("lin-kv");
        move |env: &Env, host, request: &Value| match kind(request) {
            "cas" => json!({"code": 10, "text": "no cas yet"}),
            _ => store(env, host, request),
        }
    });
    assert_eq!(run.result().verdict, Verdict::Unknown);
    let reason = run
        .result()
        .checks
        .iter()
        .find_map(|it| it.reason.as_ref())
        .unwrap();
    assert!(
        reason.contains("no `cas` succeeded") && reason.contains("no cas yet"),
        "{reason}"
    );
}

#[test]
fn a_reply_of_the_wrong_shape_is_shown_with_what_was_expected() {
    for (workload, reply, words) in [
        ("echo", json!({"text": 1}), "which has no `echo`"),
        ("unique-ids", json!({"ID": 1}), "which has no `id`"),
        (
            "broadcast",
            json!({"messages": {"1": true}}),
            "`messages` must be a list",
        ),
        ("g-set", json!({"value": ["1"]}), "text where a number"),
        (
            "g-counter",
            json!({"value": 1.5}),
            "`value` must be a whole number",
        ),
        (
            "kafka",
            json!({"offset": "1", "offsets": {}}),
            "`offset` must be a whole number",
        ),
        (
            "kafka",
            json!({"offset": 1, "offsets": [1]}),
            "`offsets` must be like",
        ),
        (
            "kafka",
            json!({"offset": 1, "offsets": {}, "msgs": {"0": [1]}}),
            "`msgs` must be like",
        ),
        ("txn-list-append", json!({"txn": []}), "`txn` must be [["),
    ] {
        let field = reply.as_object().unwrap().keys().next().unwrap().clone();
        let run = run(workload, move || always(reply.clone()));
        let refusal = run.result().refusal.clone().unwrap_or_default();
        assert!(
            refusal.contains(words) && refusal.contains(&format!("\"{field}\":")),
            "{run}"
        );
    }
}

#[test]
fn a_workload_takes_only_the_keys_that_mean_something_to_it() {
    for (workload, words) in [
        ("echo\ntopology = 'grid'", "unknown key"),
        ("g-set\nkeys = 3", "unknown key"),
        ("kafka\nmax_txn_length = 3", "unknown key"),
        ("broadcast\ntopology = 'gird'", "did you mean `grid`"),
        ("echo\navailability = 1.5", "from 0 to 1"),
        ("echo\navailability = 'all'", "from 0 to 1"),
        (
            "txn-rw-register\nconsistency_models = []",
            "must name a model",
        ),
        (
            "txn-rw-register\nconsistency_models = 'serialisable'",
            "did you mean",
        ),
    ] {
        let error = scenario(Audience::Nodes, workload, || always(json!({}))).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_workload_that_takes_much_memory_has_a_lower_limit() {
    for (kind, limit) in [
        ("broadcast", 50_000),
        ("g-set", 50_000),
        ("txn-list-append", 3_000_000),
        ("echo", 5_000_000),
    ] {
        let scenario = scenario(Audience::Nodes, kind, || always(json!({}))).unwrap();
        assert!(scenario.set("workload.rate", limit / 10).is_ok());
        let error = scenario.set("workload.rate", limit / 10 + 1).unwrap_err();
        assert!(error.to_string().contains(&format!("the limit is {limit}")));
    }
}
