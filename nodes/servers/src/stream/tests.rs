use std::time::Duration;

use caplab_stream::{Flush, Listener};
use tempfile::TempDir;

use super::*;

/// Lines 1 to 4.
const BROKER: &str = "broker.id=2\nlog.dirs=/var/empty/stream\nlisteners=PLAINTEXT://127.0.0.1:9093\n\
    zookeeper.connect=127.0.0.1:2182,127.0.0.2/orders\n";

fn read(text: &str) -> Result<Loaded<ServerProperties>, Remark> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), text).unwrap();
    ServerProperties::read(file.path())
}

fn config(more: &str) -> Config {
    read(&format!("{BROKER}{more}")).unwrap().config.config
}

#[test]
fn a_file_is_read_however_it_was_saved() {
    let clean = config("");
    assert_eq!(
        (clean.id, clean.listeners[0].listen.port(), &*clean.path),
        (2, 9093, "/orders")
    );
    assert_eq!(clean.coordinators[1].to_string(), "127.0.0.2:2181");
    for saved in [
        format!("\u{feff}{}", BROKER.replace('\n', "\r\n")),
        BROKER.replace('=', " = ").replace('\n', " \t\n\n  "),
        BROKER.replace(',', " , ").replace("PLAINTEXT", "plaintext"),
        BROKER
            .replace("broker.id", "node.id")
            .replace("dirs", "dir"),
        BROKER.to_owned() + "inter.broker.listener.name=PLAINTEXT",
    ] {
        let loaded = read(&saved).unwrap();
        assert_eq!(loaded.warnings, []);
        assert_eq!(format!("{:?}", loaded.config.config), format!("{clean:?}"));
    }
}

#[test]
fn what_is_written_is_read_back() {
    let mut written = config("");
    written.directory = "/a\\b c".into();
    written.listeners[0].advertised = Some(Address::new("::1", 9));
    (written.listeners).insert(0, Listener::new("INSIDE", Address::new("inner", 1)));
    written.listeners[0].also_on_loopback = true;
    (written.min_insync, written.flush) = (Some(2), Flush::Os);
    (written.unclean_election, written.eligible_leaders) = (true, false);
    (written.retention_time, written.retention_bytes) = (None, Some(5 << 30));
    written.groups.retention = Duration::from_mins(3);
    for interval in [None, Some(Duration::from_secs(7))] {
        written.leader_rebalance = interval;
        let loaded = read(&ServerProperties::write(&written).unwrap()).unwrap();
        assert_eq!(loaded.warnings, []);
        assert_eq!(
            format!("{:?}", loaded.config.config),
            format!("{written:?}")
        );
    }
}

#[test]
fn only_kafkas_own_default_written_out_leaves_syncing_to_the_system() {
    let never = format!("log.flush.interval.messages={}\n", i64::MAX);
    assert_eq!(config("").flush, Flush::EveryBatch);
    assert_eq!(config(&never).flush, Flush::Os);
    let timed = never + "log.flush.interval.ms=1000";
    assert_eq!(config(&timed).flush, Flush::EveryBatch);
}

#[test]
fn a_listener_opens_no_more_than_the_file_names() {
    let show = |lines: &str| {
        let config = read(&(BROKER.replace("listeners", "#") + lines));
        let listeners = config.unwrap().config.config.listeners;
        Vec::from_iter(listeners.iter().map(|it| {
            let told = it.advertised.as_ref().unwrap_or(&it.listen);
            format!("{} {} {} {told}", it.name, it.listen, it.also_on_loopback)
        }))
    };
    assert_eq!(show(""), ["PLAINTEXT 127.0.0.1:9092 true 127.0.0.1:9092"]);
    assert_eq!(
        show("advertised.listeners=PLAINTEXT://one:80"),
        ["PLAINTEXT one:9092 true one:80"]
    );
    let two = "listeners=OUT://0.0.0.0:1,in://:2\nadvertised.listeners=IN://one:2,OUT://far:3\n\
        listener.security.protocol.map=IN:PLAINTEXT,OUT:PLAINTEXT\ninter.broker.listener.name=In";
    assert_eq!(
        show(two),
        ["IN one:2 true one:2", "OUT 0.0.0.0:1 false far:3"]
    );
    let unadvertised = "listeners=INSIDE://127.0.0.1:1,OUTSIDE://127.0.0.1:2\n\
        listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT\n\
        inter.broker.listener.name=INSIDE";
    assert_eq!(
        show(unadvertised),
        [
            "INSIDE 127.0.0.1:1 false 127.0.0.1:1",
            "OUTSIDE 127.0.0.1:2 false 127.0.0.1:2"
        ]
    );
}

#[test]
fn the_retention_in_the_smallest_unit_counts() {
    let time = |lines| config(lines).retention_time.map(|it| it.as_secs());
    assert_eq!(time("log.retention.hours=2"), Some(7200));
    assert_eq!(
        time("log.retention.ms=5000\nlog.retention.hours=2"),
        Some(5)
    );
    assert_eq!(
        time("log.retention.minutes=-1\nlog.retention.hours=2"),
        None
    );
}

#[test]
fn what_is_ignored_or_changed_gets_one_warning() {
    for (line, words) in [
        ("num.io.threads=8", "one thread"),
        ("transaction.state.log.min.isr=1", "no transactions"),
        ("queued.max.requests=9", "is ignored"),
        ("log.flush.interval.messages=500", "syncing every batch"),
        ("log.dir=/other", "since log.dirs is set"),
    ] {
        let warnings = read(&format!("{BROKER}{line}")).unwrap().warnings;
        let says = |it: &Remark| it.line == Some(5) && it.message.contains(words);
        assert!(matches!(&warnings[..], [it] if says(it)), "{warnings:?}");
    }
}

#[test]
fn a_mistake_is_refused_with_its_line_and_cause() {
    let apache = TempDir::new().unwrap();
    std::fs::write(apache.path().join(APACHE_MARK), "").unwrap();
    for (line, words) in [
        ("min.insync.replica=2", "did you mean min.insync.replicas"),
        ("min.insync.replicas=0", "from 1 to"),
        ("min.insync.replicas=2 # safe", "a line of its own"),
        ("num.partitions=3 min.insync.replicas=2", "two settings"),
        ("log.retention.ms=7d", "with no unit"),
        ("delete.topic.enable=no", "true or false"),
        ("broker.id=-1", "from 0 to"),
        ("listeners=SSL://127.0.0.1:9093", "only PLAINTEXT"),
        ("listeners=127.0.0.1:9092", "must look like"),
        ("listeners=PLAINTEXT://a:1,PLAINTEXT://a:2", "its own name"),
        ("listeners=", "must look like"),
        ("inter.broker.listener.name=INSIDE", "not in listeners"),
        (
            "log.message.timestamp.type=LogAppendTime",
            "deleted by retention",
        ),
        ("listeners=PLAINTEXT://0.0.0.0:9092", "advertised.listeners"),
        ("zookeeper.connect=a:1/x,b:1/x", "once at the end"),
        ("zookeeper.connect=a:port", "not an address"),
        ("log.dirs=/a,/b", "one directory"),
        ("log.cleanup.policy=compact", "cannot be ignored"),
        ("process.roles=broker,controller", "KRaft"),
        ("authorizer.class.name=Acl", "any client"),
        (
            &format!("log.dirs={}", apache.path().display()),
            "Apache Kafka's data",
        ),
    ] {
        let remark = read(&format!("{BROKER}{line}")).unwrap_err();
        assert!(
            remark.line == Some(5) && remark.message.contains(words),
            "{line}: {remark}"
        );
    }
    let hidden = BROKER.to_owned() + "listener.security.protocol.map=PLAINTEXT:SSL";
    assert!(read(&hidden).unwrap_err().message.contains("asks for SSL"));
    for key in ["broker.id", "log.dirs", "zookeeper.connect"] {
        let remark = read(&BROKER.replace(key, "#")).unwrap_err();
        assert!(
            remark.message.starts_with(&format!("{key} is missing")),
            "{remark}"
        );
    }
}
