//! Files and directories.

use std::{io::ErrorKind, path::Path};

use bytes::Bytes;
use caplab_env::Env;
use futures::future::try_join_all;

use super::MOMENT;

in_both_worlds! {
    appends_overwrite_what_was_reserved,
    files_append_read_and_truncate,
    names_are_listed_renamed_and_removed,
    missing_things_are_not_found,
    a_reader_follows_a_file_through_a_rename,
    a_write_at_an_offset_overwrites_extends_and_leaves_holes,
    a_write_into_reserved_room_moves_the_appends_on,
    writes_at_different_offsets_may_overlap,
}

async fn appends_overwrite_what_was_reserved(env: Env, directory: &Path) {
    let (disk, path) = (env.disk(), directory.join("log"));
    let file = disk.create(&path).await.unwrap();
    file.append(Bytes::from("ab")).await.unwrap();
    file.reserve(6).await.unwrap();
    file.append_and_sync(Bytes::from("cd")).await.unwrap();
    assert_eq!((file.status().await.unwrap().size, file.size()), (6, 4));
    assert_eq!(disk.read(&path).await.unwrap(), "abcd\0\0");
    file.append(Bytes::from("efg")).await.unwrap();
    assert_eq!(disk.read(&path).await.unwrap(), "abcdefg");
}

async fn files_append_read_and_truncate(env: Env, directory: &Path) {
    let (disk, path) = (env.disk(), directory.join("log"));
    let file = disk.create(&path).await.unwrap();
    file.append(Bytes::from("hello ")).await.unwrap();
    file.append_and_sync(Bytes::from("world")).await.unwrap();
    assert_eq!(file.size(), 11);
    assert_eq!(file.read_at(6, 100).await.unwrap(), "world");
    assert_eq!(file.read_at(50, 1).await.unwrap(), "");
    file.truncate(5).await.unwrap();
    file.sync().await.unwrap();
    disk.open(&path)
        .await
        .unwrap()
        .append(Bytes::from("!"))
        .await
        .unwrap();
    assert_eq!(disk.read(&path).await.unwrap(), "hello!");
    assert_eq!(disk.create(&path).await.unwrap().size(), 0);
}

async fn names_are_listed_renamed_and_removed(env: Env, directory: &Path) {
    let disk = env.disk();
    disk.create_directory(directory.join("m/deep"))
        .await
        .unwrap();
    disk.create_directory(directory.join("m")).await.unwrap();
    for name in ["z", "a"] {
        let file = disk.create(directory.join(name)).await.unwrap();
        file.append(Bytes::from(name)).await.unwrap();
    }
    assert_eq!(disk.list(directory).await.unwrap(), ["a", "m", "z"]);
    disk.rename(directory.join("z"), directory.join("a"))
        .await
        .unwrap();
    disk.sync_directory(directory).await.unwrap();
    let file = disk.open(directory.join("a")).await.unwrap();
    disk.remove(directory.join("a")).await.unwrap();
    assert_eq!(file.read_at(0, 9).await.unwrap(), "z");
    assert_eq!(disk.list(directory).await.unwrap(), ["m"]);
}

async fn missing_things_are_not_found(env: Env, directory: &Path) {
    let (disk, missing) = (env.disk(), directory.join("missing"));
    let errors = [
        disk.open(&missing).await.err(),
        disk.create(missing.join("file")).await.err(),
        disk.remove(&missing).await.err(),
        disk.rename(&missing, directory.join("other")).await.err(),
        disk.list(&missing).await.err(),
        disk.sync_directory(&missing).await.err(),
    ];
    assert_eq!(
        errors.map(|it| it.map(|it| it.kind())),
        [Some(ErrorKind::NotFound); 6]
    );
}

async fn a_reader_follows_a_file_through_a_rename(env: Env, directory: &Path) {
    let (disk, path) = (env.disk(), directory.join("log"));
    let writer = disk.create(&path).await.unwrap();
    let reader = disk.open_read_only(&path).await.unwrap();
    let before = reader.status().await.unwrap();
    disk.rename(&path, directory.join("log.1")).await.unwrap();
    let successor = disk.create(&path).await.unwrap();
    env.sleep(MOMENT).await;
    writer.append(Bytes::from("late")).await.unwrap();
    let after = reader.status().await.unwrap();
    assert_eq!(
        (before.size, after.size, after.number),
        (0, 4, before.number)
    );
    assert!(after.modified > before.modified);
    assert_eq!(reader.read_at(0, 10).await.unwrap(), "late");
    assert_ne!(successor.status().await.unwrap().number, after.number);
}

async fn a_write_at_an_offset_overwrites_extends_and_leaves_holes(env: Env, directory: &Path) {
    let (disk, path) = (env.disk(), directory.join("pages"));
    for disk in [disk.clone(), disk.confined(|_, _| true)] {
        let file = disk.create(&path).await.unwrap();
        file.append_and_sync(Bytes::from("abcd")).await.unwrap();
        file.write_at(1, Bytes::from("B")).await.unwrap();
        assert_eq!(file.size(), 4);
        file.write_at(3, Bytes::from("DE")).await.unwrap();
        file.write_at(7, Bytes::from("h")).await.unwrap();
        file.write_at(99, Bytes::new()).await.unwrap();
        file.append(Bytes::from("i")).await.unwrap();
        assert_eq!(file.read_at(0, 99).await.unwrap(), "aBcDE\0\0hi");
        file.truncate(2).await.unwrap();
        file.append(Bytes::from("!")).await.unwrap();
        let reopened = disk.open(&path).await.unwrap();
        reopened.write_at(0, Bytes::from("A")).await.unwrap();
        reopened.append(Bytes::from("?")).await.unwrap();
        assert!(reopened.write_at(u64::MAX, Bytes::from("x")).await.is_err());
        assert_eq!(disk.read(&path).await.unwrap(), "AB!?");
    }
}

async fn a_write_into_reserved_room_moves_the_appends_on(env: Env, directory: &Path) {
    let (disk, path) = (env.disk(), directory.join("pages"));
    let file = disk.create(&path).await.unwrap();
    file.reserve(6).await.unwrap();
    file.write_at(2, Bytes::from("c")).await.unwrap();
    file.write_at(0, Bytes::from("a")).await.unwrap();
    file.append(Bytes::from("d")).await.unwrap();
    assert_eq!(file.size(), 4);
    assert_eq!(disk.read(&path).await.unwrap(), "a\0cd\0\0");
}

async fn writes_at_different_offsets_may_overlap(env: Env, directory: &Path) {
    let file = env.disk().create(directory.join("pages")).await.unwrap();
    let writes = (0..50u8)
        .rev()
        .map(|it| file.write_at(it.into(), vec![it].into()));
    try_join_all(writes).await.unwrap();
    assert_eq!(file.read_at(0, 99).await.unwrap(), Vec::from_iter(0..50));
}
