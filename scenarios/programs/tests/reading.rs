//! Reading `[server]` and `[client]` tables. Nothing here starts a program.

use std::{rc::Rc, sync::Arc};

use caplab_core::{Catalog, Client, Scenario, Seat, Service, Site, Workload};
use caplab_env::Env;
use caplab_faults::Kind;
use caplab_history::Check;
use caplab_programs as _;
use futures::future::LocalBoxFuture;

const FILE: &str = r#"
[workload]
kind = "lin-kv"

[server.etcd]
command = "etcd"
ports = [2379]
roles = { leader = "became leader", follower = "became follower" }

[server.gateway]
command = "gateway"
ports = [80]

[client]
command = "client"

[chaos]
"#;

#[test]
fn roles_give_a_leader_to_aim_at_and_no_verdict_on_it() {
    let scenario = Scenario::parse("mine", FILE).unwrap();
    let promises = [Check::Linearizable, Check::Recovers, Check::NoPanic];
    assert_eq!(scenario.promises(), promises);
    let cluster = scenario.cluster();
    assert_eq!(cluster.services, ["gateway", "etcd"]);
    assert_eq!(cluster.led_services, ["etcd"]);
    assert!(cluster.kinds.contains(&Kind::PowerLoss));
    assert!(!cluster.kinds.iter().any(|it| it.is_destructive()));
}

#[test]
fn chaos_may_destroy_data_and_then_recovery_is_not_promised() {
    let scenario = Scenario::parse("mine", FILE).unwrap();
    let wiped = scenario
        .set_all([("chaos.kinds", "disk-wipe"), ("hosts", "1")])
        .unwrap();
    assert!(!wiped.promises().contains(&Check::Recovers));
    assert!((0..10).any(|seed| !wiped.plan(seed).is_empty()));
}

#[test]
fn a_mistake_is_refused_with_its_cause() {
    for (from, to, cause) in [
        (
            "command = \"etcd\"",
            "comand = \"etcd\"",
            "did you mean `command`",
        ),
        ("\"etcd\"", "\" \"", "must be a shell command"),
        ("\"etcd\"", "[\"etcd\"]", "must be text"),
        ("\"etcd\"", "\"etcd {config}\"", "bundled service"),
        ("ports = [2379]", "", "`ports` is missing"),
        ("[2379]", "2379", "list of numbers"),
        ("[2379]", "[0]", "list of numbers"),
        ("[2379]", "[70000]", "list of numbers"),
        ("[2379]", "[80]", "`etcd` listens on port 80 too"),
        ("became leader", "(", "regular expression"),
        ("became leader", "a|", "even an empty line"),
        ("leader =", "master =", "`leader` is missing"),
        ("follower =", "folower =", "did you mean `follower`"),
        ("server.gateway", "server.host", "another meaning"),
        ("server.gateway", "server.ETCD", "two servers"),
        ("server.gateway", "server.'../up'", "letters, digits"),
        ("[server.etcd]", "[server]", "needs a name"),
        ("[client]", "[clients]", "did you mean `client`"),
        (
            "[workload]",
            "files = 'nowhere'\n[workload]",
            "must be a folder",
        ),
    ] {
        let error = Scenario::parse("mine", &FILE.replacen(from, to, 1)).unwrap_err();
        assert!(error.to_string().contains(cause), "{to}: {error}");
    }
}

#[test]
fn every_change_keeps_the_folder_of_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().canonicalize().unwrap();
    std::fs::write(folder.join("mine.toml"), FILE).unwrap();
    let scenario = Scenario::load(folder.join("mine.toml")).unwrap();
    let changed = scenario.set("hosts", 5).unwrap().with_faults(&[]).unwrap();
    assert_eq!(changed.files(), folder.to_str());

    let out = folder.join("out");
    std::fs::create_dir(&out).unwrap();
    let text = changed.file_for(changed.text(), &out);
    assert!(text.contains("files = \"..\""), "{text}");
    std::fs::write(out.join("replay.toml"), text).unwrap();
    let replay = Scenario::load(out.join("replay.toml")).unwrap();
    assert_eq!(replay.files(), folder.to_str());
}

/// A service, and the helper that it has.
struct Named(&'static str, Option<&'static str>);

impl Service for Named {
    fn name(&self) -> &'static str {
        self.0
    }

    fn ports(&self) -> Vec<u16> {
        Vec::new()
    }

    fn start(&self, _: Env, _: &Site) -> LocalBoxFuture<'static, Result<(), String>> {
        Box::pin(std::future::pending())
    }

    fn checks(&self) -> Vec<Check> {
        vec![Check::ReplicasAgree]
    }

    fn helper(&self) -> Option<&'static str> {
        self.1
    }
}

struct Pair;

impl Workload for Pair {
    fn services(&self) -> Vec<Arc<dyn Service>> {
        vec![
            Arc::new(Named("back", None)),
            Arc::new(Named("front", Some("back"))),
        ]
    }

    fn clients(&self, _: Vec<Seat>) -> Vec<Rc<dyn Client>> {
        Vec::new()
    }
}

fn pair(tables: &str) -> Result<Scenario, String> {
    let catalog = Catalog::new().with("pair", |_| Ok(Pair));
    let text = format!("[workload]\nkind = 'pair'\n{tables}");
    Scenario::parse_with("pair", &text, catalog).map_err(|it| it.to_string())
}

#[test]
fn a_replacement_promises_no_agreement_of_replicas() {
    assert!(pair("").unwrap().promises().contains(&Check::ReplicasAgree));
    let replaced = pair("[server.Front]\ncommand = 'front {config}'").unwrap();
    assert_eq!(replaced.promises(), [Check::Recovers, Check::NoPanic]);
}

#[test]
fn a_replacement_must_name_a_service_and_takes_no_client() {
    let error = pair("[server.frnot]\ncommand = 'x'").unwrap_err();
    assert!(error.contains("did you mean `front`"), "{error}");
    let error = pair("[server.front]\ncommand = 'x'\n[client]\ncommand = 'y'").unwrap_err();
    assert!(error.contains("its own clients"), "{error}");
}

#[test]
fn a_helper_runs_only_for_a_replacement_that_reads_our_files() {
    let services = |command| {
        let scenario = pair(&format!("[server.front]\ncommand = '{command}'"));
        scenario.unwrap().cluster().services
    };
    assert_eq!(services("front {config}"), ["back", "front"]);
    assert_eq!(services("front"), ["front"]);
}
