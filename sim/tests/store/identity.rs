//! Power losses and strangers while a cluster comes by its identity.

use std::{sync::mpsc, time::Duration};

use caplab_coordinator::{
    client::{Client, Options},
    wire::{ANY_VERSION, Request, Response},
};
use caplab_env::Address;
use caplab_faults::Kind;

use crate::{
    cluster::{Cluster, foreign_disks, run_from_the_start},
    usual,
};

/// Runs `start`, which ends by starting the stores, again and again. The power of one host or of
/// all fails a little later each time, until that is after the election.
fn fail_at_every_moment(start: impl AsyncFn(&Cluster) + Copy + Send + 'static) {
    for moment in 0.. {
        let (sender, was_late) = mpsc::channel();
        let trace = run_from_the_start(0, 3, Vec::new(), usual, async move |cluster| {
            start(&cluster).await;
            cluster.env.sleep(Duration::from_millis(moment)).await;
            sender.send(!cluster.masters().is_empty()).unwrap();
            let target = ["all", "host-1"][moment as usize % 2];
            cluster.strike(Kind::PowerLoss, &[target], &[])();
            assert_eq!(cluster.lost().await, 0);
        });
        assert!(!trace.probes.contains_key("store.turned-away"));
        if was_late.recv().unwrap() {
            return assert!(moment > 10, "the election took only {moment} ms");
        }
    }
}

/// Holds the stores back until the coordinators serve, and gives what starts them.
async fn coordinators_first(cluster: &Cluster) -> impl FnOnce() + use<> {
    let heal = cluster.strike(Kind::Crash, &["store:all"], &[]);
    cluster.wait(5).await;
    heal
}

/// Leaves the directories and the registry as they were before clusters had identities.
async fn forget_the_identity(cluster: &Cluster) {
    cluster.wait(5).await;
    cluster.told.borrow_mut().unmarking = true;
    cluster.strike(Kind::Crash, &["store:all"], &[])();
    cluster.wait(10).await;
    let servers = vec![Address::new("host-1", 2181)];
    let mut client = Client::new(&cluster.env, Options::new(servers, Duration::from_secs(4)));
    let path = "/default/registry";
    let read = Request::GetData {
        path: path.into(),
        watch: false,
    };
    let Ok(Response::Data(Some(data), _)) = client.call(read).await else {
        panic!("there is a registry");
    };
    let text = str::from_utf8(&data).unwrap();
    let head = &text[..text.find("\"cluster\"").unwrap()];
    let founders = &text[text.find("\"founders\"").unwrap()..];
    let old = format!("{head}{}}}", &founders[..=founders.find(']').unwrap()]);
    let write = Request::set_data(path, old, ANY_VERSION);
    client.call(write).await.unwrap();
    cluster.told.borrow_mut().unmarking = false;
    cluster.strike(Kind::Crash, &["store:all"], &[])();
}

#[test]
fn a_new_cluster_forms_whenever_the_power_fails() {
    fail_at_every_moment(async |cluster| (coordinators_first(cluster).await)());
}

#[test]
fn a_new_cluster_forms_without_the_host_that_has_a_foreign_disk() {
    let trace = run_from_the_start(0, 3, foreign_disks(3), usual, async |cluster| {
        let start = coordinators_first(&cluster).await;
        let heal = cluster.strike(Kind::ForeignDisk, &["host-1"], &[]);
        start();
        cluster.wait(15).await;
        assert!(cluster.serves().await);
        heal();
        assert_eq!(cluster.lost().await, 0);
    });
    assert!(trace.probes["store.turned-away"] > 0);
}

#[test]
fn a_restart_is_trusted_whenever_the_power_fails() {
    fail_at_every_moment(async |cluster| {
        cluster.wait(5).await;
        (coordinators_first(cluster).await)();
    });
}

#[test]
fn an_emptied_replica_joins_whenever_the_power_fails() {
    fail_at_every_moment(async |cluster| {
        cluster.wait(5).await;
        let start = coordinators_first(cluster).await;
        cluster.strike(Kind::DiskWipe, &["host-1"], &[])();
        cluster.wait(10).await;
        start();
    });
}

#[test]
fn an_old_cluster_gains_its_identity_whenever_the_power_fails() {
    fail_at_every_moment(forget_the_identity);
}
