//! The replicated store on its own, with what the broker's scenarios do not reach: weights, tokens,
//! confirmed reads, and repairs that take an operator.

mod cluster;
#[path = "../hardware/mod.rs"]
mod hardware;
mod identity;

use std::{
    rc::Rc,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use caplab_env::Role;
use caplab_faults::{Kind, generate};
use caplab_sim::Nemesis;
use caplab_store::{Config, SyncMode};

use self::cluster::{SERVICES, foreign_disks, run, run_beside};

fn usual(_: usize, _: &mut Config) {}

fn tiny(_: usize, config: &mut Config) {
    let sizes = &mut config.sizes;
    (sizes.segment_bytes, sizes.checkpoint_bytes) = (8192, 1024);
    (sizes.cache_bytes, sizes.batch_bytes, sizes.window_bytes) = (512, 200, 2048);
}

#[test]
fn only_the_local_modes_lose_writes_when_the_master_is_cut_off() {
    for &sync in SyncMode::ALL {
        let tune = move |_, config: &mut Config| config.sync = sync;
        run(0, 3, tune, async move |cluster| {
            let heal = cluster.strike(Kind::Partition, &["store:leader:host"], &[]);
            cluster.wait(15).await;
            assert_eq!(cluster.masters().len(), 1, "{sync}");
            heal();
            assert_eq!(
                cluster.lost().await > 0,
                sync.name().starts_with("local"),
                "{sync}"
            );
        });
    }
}

#[test]
fn a_master_whose_disk_hangs_is_replaced() {
    run(0, 3, usual, async |cluster| {
        let _heal = cluster.strike(Kind::SlowDisk, &["store:leader:host"], &[]);
        cluster.wait(5).await;
        assert!(!cluster.serves().await);
        cluster.wait(70).await;
        assert!(cluster.serves().await);
    });
}

#[test]
fn the_heaviest_of_equal_logs_leads() {
    for seed in 0..5 {
        let tune = |host: usize, config: &mut Config| config.weight = [1, 9, 5][host - 1];
        run(seed, 3, tune, async |cluster| {
            cluster.told.borrow_mut().idle = true;
            cluster.wait(1).await;
            cluster.strike(Kind::Crash, &["store:all"], &[])();
            cluster.wait(10).await;
            assert_eq!(cluster.masters(), [2]);
            let _stays_down = cluster.strike(Kind::Crash, &["store-2"], &[]);
            cluster.wait(10).await;
            assert_eq!(cluster.masters(), [3]);
        });
    }
}

#[test]
fn a_replica_with_another_token_gets_nothing_and_stops_nobody() {
    let tune =
        |host: usize, config: &mut Config| config.security_token = ["a", "b", "b"][host - 1].into();
    let trace = run(0, 3, tune, async |cluster| {
        cluster.wait(5).await;
        assert!(cluster.serves().await);
        assert_eq!(cluster.role(1), Role::Electing);
    });
    let place = caplab_faults::Topology::new(3, &SERVICES).process(1, 1);
    assert!(
        trace
            .roles
            .iter()
            .all(|it| it.place != place || it.role == Role::Electing)
    );
}

#[test]
fn a_master_outlasts_the_coordinator_but_not_its_slaves() {
    run(0, 3, usual, async |cluster| {
        let master = cluster.masters();
        let heal = cluster.strike(Kind::Crash, &["coordinator:all"], &[]);
        cluster.wait(20).await;
        assert!(cluster.serves().await);
        heal();
        cluster.wait(10).await;
        assert_eq!(cluster.masters(), master);

        let heal = cluster.strike(Kind::Partition, &["store:leader"], &["store:all"]);
        cluster.wait(7).await;
        assert!(cluster.serves().await);
        assert!(!cluster.masters().contains(&master[0]));
        heal();
        assert_eq!(cluster.lost().await, 0);
    });
}

#[test]
fn a_wiped_replica_has_no_vote_until_it_has_a_new_copy() {
    let trace = run(0, 3, tiny, async |cluster| {
        let behind = cluster.strike(Kind::Crash, &["store-3"], &[]);
        cluster.wait(20).await;
        let away = cluster.strike(Kind::Crash, &["store-1"], &[]);
        cluster.strike(Kind::DiskWipe, &["host-2"], &[])();
        behind();
        cluster.wait(30).await;
        assert_eq!(
            cluster.masters(),
            [0; 0],
            "hosts 2 and 3 lack acknowledged writes"
        );
        away();
        cluster.wait(20).await;
        let away = cluster.strike(Kind::Crash, &["store-1"], &[]);
        cluster.wait(10).await;
        assert!(cluster.serves().await);
        away();
        assert_eq!(cluster.lost().await, 0);
        assert!(cluster.told.borrow().bodies_read > 0);
    });
    assert!(trace.probes["store.copy"] >= 2 && trace.probes["journal.head-dropped"] > 0);
}

#[test]
fn epochs_keep_rising_when_the_coordinator_has_forgotten_them() {
    static MOVED: AtomicBool = AtomicBool::new(false);
    let tune = |_, config: &mut Config| config.path = format!("/moved/{}", MOVED.load(Relaxed));
    run(0, 3, tune, async |cluster| {
        for _ in 0..3 {
            cluster.strike(Kind::Crash, &["store:leader"], &[])();
            cluster.wait(2).await;
        }
        MOVED.store(true, Relaxed);
        cluster.strike(Kind::Crash, &["store:all"], &[])();
        assert_eq!(cluster.lost().await, 0);
    });
}

#[test]
fn random_faults_cause_no_loss_and_no_stale_confirmed_read() {
    for seed in 1..=30 {
        let hosts = [3, 3, 5, 1, 2][seed as usize % 5];
        let tune = if seed % 3 == 0 { usual } else { tiny };
        run_beside(
            seed,
            hosts,
            foreign_disks(hosts),
            tune,
            async move |cluster| {
                let load = Duration::from_secs(30);
                let plan = generate(seed, &caplab_faults::Cluster::new(hosts, &SERVICES, load));
                let (monitor, stage) = (cluster.world.monitor(), Rc::new(cluster.world.clone()));
                Nemesis::new(&cluster.env, monitor, stage, plan, |_| ())
                    .run(load)
                    .await;
                assert_eq!(cluster.lost().await, 0);
                assert_eq!(cluster.told.borrow().stale_reads, 0);
            },
        );
    }
}
