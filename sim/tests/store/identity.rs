//! Power losses while a cluster comes by its identity.

use std::time::Duration;

use caplab_coordinator::{
    client::{Client, Options},
    wire::{ANY_VERSION, Request, Response},
};
use caplab_env::Address;
use caplab_faults::Kind;

use crate::{
    cluster::{Cluster, run, run_from_the_start},
    usual,
};

/// Cuts the power of `target` a few times, each time `step` later after its start.
async fn flicker(cluster: &Cluster, target: &str, step: Duration) {
    for round in 1..=3 {
        cluster.env.sleep(step * round).await;
        cluster.strike(Kind::PowerLoss, &[target], &[])();
    }
}

/// Leaves the directories and the registry as they were before clusters had identities.
async fn forget_the_identity(cluster: &Cluster) {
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
    for step in 0..24 {
        run_from_the_start(0, 3, usual, async move |cluster| {
            let target = ["all", "host-1"][step % 2];
            // The coordinators elect a leader first.
            let heal = cluster.strike(Kind::Crash, &["store:all"], &[]);
            cluster.wait(5).await;
            heal();
            flicker(&cluster, target, Duration::from_millis(step as u64 + 1)).await;
            assert_eq!(cluster.lost().await, 0);
        });
    }
}

#[test]
fn an_old_cluster_gains_its_identity_whenever_the_power_fails() {
    for step in 0..24 {
        let trace = run(0, 3, usual, async move |cluster| {
            forget_the_identity(&cluster).await;
            let target = ["all", "host-1"][step % 2];
            flicker(&cluster, target, Duration::from_millis(step as u64 + 1)).await;
            assert_eq!(cluster.lost().await, 0);
        });
        assert!(!trace.probes.contains_key("store.turned-away"));
    }
}
