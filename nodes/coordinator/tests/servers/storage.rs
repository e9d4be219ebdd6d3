//! Data directories: an old one opens, and a damaged or newer one is not served.

use std::path::Path;

use bytes::Bytes;
use caplab_coordinator::{
    Error,
    wire::{CreateMode, ErrorCode, Request, Response},
};

use crate::cluster::{Cluster, create, data, get, refusal, with_cluster};

/// Written by the first release, and never to be written again. Its snapshot and its log each
/// hold a session, an ephemeral node, a container and a guarded node.
const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");

async fn read_all(cluster: &Cluster, directory: &Path) -> Vec<(String, Bytes)> {
    let (disk, mut files) = (cluster.env.disk(), Vec::new());
    for name in disk.list(directory).await.unwrap() {
        let content = disk.read(directory.join(&name)).await.unwrap();
        files.push((name, content));
    }
    files
}

async fn write(cluster: &Cluster, name: &str, content: Bytes) {
    let (disk, directory) = (cluster.env.disk(), &cluster.configs[0].data_directory);
    disk.create_directory(directory).await.unwrap();
    disk.create(directory.join(name))
        .await
        .unwrap()
        .append(content)
        .await
        .unwrap();
}

async fn copy_fixture(cluster: &Cluster) {
    for (name, content) in read_all(cluster, Path::new(FORMAT_1)).await {
        write(cluster, &name, content).await;
    }
}

async fn flip_a_bit(cluster: &Cluster, name: &str) {
    let path = cluster.configs[0].data_directory.join(name);
    let mut content = cluster.env.disk().read(path).await.unwrap().to_vec();
    content[9] ^= 1;
    write(cluster, name, content.into()).await;
}

async fn failure(cluster: &Cluster) -> Error {
    caplab_coordinator::run(cluster.env.clone(), cluster.configs[0].clone())
        .await
        .unwrap_err()
}

#[test]
fn a_directory_of_format_1_opens() {
    with_cluster(1, async |cluster| {
        copy_fixture(cluster).await;
        cluster.start(0);
        let client = &mut cluster.client(0).await;
        for top in ["/snapshot", "/log"] {
            assert_eq!(data(client, top).await, "second");
            assert_eq!(
                refusal(client, get(&format!("{top}/guarded"), false)).await,
                ErrorCode::NoAuth
            );
            assert_eq!(
                refusal(client, get(&format!("{top}/closed"), false)).await,
                ErrorCode::NoNode
            );
            let ephemeral = client.call(get(&format!("{top}/ephemeral"), false)).await;
            assert!(matches!(ephemeral, Ok(Response::Data(_, stat)) if stat.ephemeral_owner != 0));
            let next = create(
                client,
                &format!("{top}/container/n-"),
                CreateMode::PersistentSequential,
            )
            .await;
            assert_eq!(next, format!("{top}/container/n-0000000001"));
        }
    });
}

#[test]
fn a_newer_format_is_refused_untouched() {
    with_cluster(1, async |cluster| {
        copy_fixture(cluster).await;
        write(cluster, "coordinator.format-2", Bytes::new()).await;
        let directory = &cluster.configs[0].data_directory;
        let before = read_all(cluster, directory).await;
        assert!(
            failure(cluster)
                .await
                .to_string()
                .contains("run a newer release")
        );
        assert_eq!(read_all(cluster, directory).await, before);
    });
}

#[test]
fn a_standalone_server_names_its_damaged_file() {
    for name in ["epochs", "snapshot", "manifest"] {
        with_cluster(1, async |cluster| {
            copy_fixture(cluster).await;
            flip_a_bit(cluster, name).await;
            assert!(
                matches!(failure(cluster).await, Error::Damaged { path } if path.ends_with(name))
            );
            flip_a_bit(cluster, name).await;
            cluster.start(0);
            assert_eq!(
                data(&mut cluster.client(0).await, "/log").await,
                "second",
                "{name}"
            );
        });
    }
}

#[test]
fn a_standalone_server_without_its_log_refuses_at_every_start() {
    with_cluster(1, async |cluster| {
        for (name, content) in read_all(cluster, Path::new(FORMAT_1)).await {
            if name != "manifest" && !name.ends_with(".segment") {
                write(cluster, &name, content).await;
            }
        }
        for _ in 0..2 {
            let failure = failure(cluster).await;
            assert!(matches!(failure, Error::Damaged { path } if path.ends_with("manifest")));
        }
    });
}

#[test]
fn a_member_is_repaired_from_its_peers() {
    with_cluster(3, async |cluster| {
        (0..3).for_each(|server| cluster.start(server));
        let request = Request::create("/a", "kept", CreateMode::Persistent);
        cluster.client(0).await.call(request).await.unwrap();
        cluster.await_word(1, "srvr", "Node count: 5").await;
        cluster.await_word(2, "srvr", "Node count: 5").await;
        cluster.stop(0).await;
        for name in ["manifest", "manifest.copy"] {
            flip_a_bit(cluster, name).await;
        }
        cluster.start(0);
        cluster.await_word(0, "srvr", "Mode: follower").await;
        assert_eq!(data(&mut cluster.client(0).await, "/a").await, "kept");
    });
}
