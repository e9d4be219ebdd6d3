use std::net::TcpListener;

use tempfile::TempDir;

use super::*;

/// Lines 1 to 9.
const ENSEMBLE: &str = "tickTime=2000\ninitLimit=5\nsyncLimit=2\ndataDir=DIR\nclientPort=2181\n\
    clientPortAddress=127.0.0.1\nserver.1=127.0.0.1:2888:3888\nserver.2=127.0.0.2:2888:3888\n\
    server.3=127.0.0.3:2888:3888\n";

fn read_in(home: &TempDir, text: &str, myid: Option<&str>) -> Result<Loaded<ZooCfg>, Remark> {
    let path = home.path().join("zoo.cfg");
    std::fs::write(&path, text.replace("DIR", home.path().to_str().unwrap())).unwrap();
    if let Some(myid) = myid {
        std::fs::write(home.path().join("myid"), myid).unwrap();
    }
    ZooCfg::read(&path)
}

fn read(text: &str) -> Result<Loaded<ZooCfg>, Remark> {
    read_in(&TempDir::new().unwrap(), text, Some("2\n"))
}

#[track_caller]
fn assert_says(remark: &Remark, line: Option<usize>, words: &str) {
    assert!(
        remark.line == line && remark.message.contains(words),
        "{remark}"
    );
}

#[test]
fn an_ensemble_is_read_however_it_was_saved() {
    let home = TempDir::new().unwrap();
    let clean = read_in(&home, ENSEMBLE, Some("2\n")).unwrap();
    assert_eq!(clean.warnings, []);
    let config = clean.config.config;
    assert_eq!((config.id, config.members.len()), (2, 3));
    assert_eq!(config.members[2].election.to_string(), "127.0.0.3:3888");
    assert_eq!(config.client_address.to_string(), "127.0.0.1:2181");
    for saved in [
        format!("\u{feff}{}", ENSEMBLE.replace('\n', "\r\n")),
        ENSEMBLE.replace('=', " = ").replace('\n', " \t\n\n  "),
        ENSEMBLE
            .replace('=', "\u{a0}=\u{a0}")
            .replace('\n', "\u{a0}\n\u{a0}"),
        ENSEMBLE.replace(":3888", ":3888:participant"),
    ] {
        let loaded = read_in(&home, &saved, Some("\u{feff} 2 \r\n")).unwrap();
        assert_eq!(loaded.warnings, []);
        assert_eq!(format!("{:?}", loaded.config.config), format!("{config:?}"));
    }
}

#[test]
fn a_standalone_server_needs_no_myid_and_expands_its_home() {
    let text = "dataDir=~/caplab/no-such-directory\nserver.7=[::1]:2888:3888;[::1]:2182";
    let config = read_in(&TempDir::new().unwrap(), text, None)
        .unwrap()
        .config
        .config;
    assert!(
        config
            .data_directory
            .starts_with(std::env::home_dir().unwrap())
    );
    assert_eq!(config.client_address.to_string(), "[::1]:2182");
}

#[test]
fn a_client_port_without_a_host_is_on_loopback_and_the_servers_own() {
    let unnamed = ENSEMBLE.replace("clientPortAddress=127.0.0.1\n", "");
    let on_its_line = |client: &str| unnamed.replace(":3888", &format!(":3888;{client}"));
    for (text, address, loopback) in [
        (unnamed.clone(), "127.0.0.2:2181", true),
        (on_its_line("2181"), "127.0.0.2:2181", true),
        (on_its_line("127.0.0.9:2181"), "127.0.0.9:2181", false),
        (
            format!("{unnamed}quorumListenOnAllIPs=true"),
            "127.0.0.2:2181",
            true,
        ),
        (
            format!("{unnamed}clientPortAddress=0.0.0.0"),
            "0.0.0.0:2181",
            false,
        ),
        (
            "dataDir=DIR\nclientPort=2181".into(),
            "127.0.0.1:2181",
            true,
        ),
        (
            "dataDir=DIR\nserver.1=zk1:2888:3888;2181".into(),
            "127.0.0.1:2181",
            true,
        ),
    ] {
        let home = TempDir::new().unwrap();
        let config = read_in(&home, &text, Some("2")).unwrap().config.config;
        assert_eq!(config.client_address.to_string(), address, "{text}");
        assert_eq!(config.client_loopback, loopback, "{text}");
        let again = read_in(&home, &ZooCfg::write(&config).unwrap(), None).unwrap();
        assert_eq!(format!("{:?}", again.config.config), format!("{config:?}"));
    }
}

#[test]
fn no_limit_on_connections_is_none() {
    let loaded = read(&format!("{ENSEMBLE}maxCnxns=0")).unwrap();
    assert_eq!(loaded.warnings, []);
    assert_eq!(loaded.config.config.max_connections, i32::MAX as usize);
}

#[test]
fn what_is_written_is_read_back() {
    let home = TempDir::new().unwrap();
    let text = format!(
        "{ENSEMBLE}minSessionTimeout=300\nmaxSessionTimeout=900\nmaxCnxns=7\nmaxClientCnxns=0\n\
         jute.maxbuffer=4096\nzookeeper.snapCount=11\nsnapSizeLimitInKb=3\n\
         znode.container.checkIntervalMs=50\n4lw.commands.whitelist=ruok, mntr\n"
    );
    let config = read_in(&home, &text, Some("3")).unwrap().config.config;
    assert_eq!((config.snapshot_count, config.snapshot_bytes), (11, 3072));
    assert_eq!(config.words.as_deref().unwrap(), ["ruok", "mntr"]);
    let again = read_in(&home, &ZooCfg::write(&config).unwrap(), None).unwrap();
    assert_eq!(again.warnings, []);
    assert_eq!(format!("{:?}", again.config.config), format!("{config:?}"));
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (from, to, line, words) in [
        (
            "2000\n",
            "2000",
            1,
            "between `tickTime=2000` and `initLimit=5`",
        ),
        ("DIR\n", "DIR ", 4, "and `clientPort=2181`"),
        ("3888\nserver.3", "3888server.3", 8, "and `server.3="),
        (
            "DIR\n",
            "DIRssl.keyStore.type=JKS\n",
            4,
            "and `ssl.keyStore",
        ),
        ("2000", "2s", 1, "no unit"),
        ("=5", "=0", 2, "from 1 to"),
        ("DIR", "DIR # here", 4, "comment"),
        ("DIR", "“DIR”", 4, "quotes"),
        ("2181", "65536", 5, "65535"),
        (
            "PortAddress",
            "portAdress",
            6,
            "did you mean clientPortAddress",
        ),
        ("=127.0.0.1\n", "=127.0.0.1:2181\n", 6, "not a host"),
        ("server.3", "Server.3", 9, "did you mean server.N"),
        ("server.3", "server3", 9, "did you mean server.N"),
        ("server.3", "server.2", 9, "also on line 8"),
        ("server.3", "server.02", 9, "also on line 8"),
        ("server.3", "server.256", 9, "1 to 255"),
        ("0.3:", "0.2:", 9, "server.2 already uses 127.0.0.2:2888"),
        ("3:2888:3888", "3:2888", 9, "lacks a part"),
        ("3:2888:3888", "3:2888:3888:2181", 9, "not a host"),
        ("3:2888:3888", "3:2888:3888:observer", 9, "would vote"),
        ("2:2888:3888", "2:2888:3888;2182", 8, "contradicts"),
        ("syncLimit=2", "minSessionTimeout=50000", 3, "40000 ms"),
    ] {
        let remark = read(&ENSEMBLE.replacen(from, to, 1)).unwrap_err();
        assert_says(&remark, Some(line), words);
    }
    assert_says(
        &read("clientPort=1").unwrap_err(),
        None,
        "dataDir is missing",
    );
    assert_says(
        &read("dataDir=DIR").unwrap_err(),
        None,
        "clientPort is missing",
    );
}

#[test]
fn myid_must_name_a_listed_server() {
    for (myid, line, words) in [
        (None, 7, "myid is missing"),
        (Some(""), 1, "one of 1, 2, 3"),
        (Some("server.1"), 1, "not \"server.1\""),
        (Some("1\n2\n"), 1, "only this server's id"),
        (Some("4"), 1, "no server.4"),
    ] {
        let remark = read_in(&TempDir::new().unwrap(), ENSEMBLE, myid).unwrap_err();
        assert_says(&remark, Some(line), words);
    }
}

#[test]
fn an_unimplemented_setting_gets_one_warning() {
    let extra = "autopurge.purgeInterval=1\nautopurge.purgeInterval=2\npreAllocSize=9\n\
                 sslQuorum=FALSE\nadmin.enableServer=false\n";
    let warnings = read(&format!("{ENSEMBLE}{extra}")).unwrap().warnings;
    assert_eq!(warnings.len(), 2, "{warnings:?}");
    assert_says(&warnings[0], Some(11), "autopurge.purgeInterval");
    assert_says(&warnings[1], Some(12), "preAllocSize");
}

#[test]
fn a_setting_for_safety_or_security_is_never_ignored() {
    for line in [
        "secureClientPort=2281",
        "zookeeper.ssl.keyStore.location=/a",
        "sslquorum=true",
        "quorum.auth.enableSasl=true",
        "requireClientAuthScheme=sasl",
        "weight.1=2",
        "peerType=observer",
        "dynamicConfigFile=/a",
    ] {
        let remark = read(&format!("{ENSEMBLE}{line}")).unwrap_err();
        assert_says(&remark, Some(10), "cannot be ignored");
    }
}

#[test]
fn apaches_data_is_not_taken_for_an_empty_directory() {
    let home = TempDir::new().unwrap();
    std::fs::create_dir(home.path().join(APACHE_DATA)).unwrap();
    std::fs::write(home.path().join("version-2/log.1"), "").unwrap();
    let remark = read_in(&home, ENSEMBLE, Some("1")).unwrap_err();
    assert_says(&remark, Some(4), "Apache");
    let text = "dataDir=DIR/new\ndataLogDir=DIR\nclientPort=2181";
    assert_says(&read_in(&home, text, None).unwrap_err(), Some(2), "Apache");
}

#[test]
fn a_taken_port_is_traced_to_its_line() {
    let owner = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = owner.local_addr().unwrap().port();
    let text = format!("dataDir=DIR\nclientPortAddress=127.0.0.1\nclientPort={port}\n");
    let remark = read(&text).unwrap().config.try_ports().unwrap_err();
    assert_says(&remark, Some(3), "in use");
    let clone = format!("{text}server.1=127.0.0.1:1:2\nserver.2=127.0.0.1:{port}:3\n");
    let remark = read(&clone).unwrap().config.try_ports().unwrap_err();
    assert_says(&remark, Some(5), "myid is a duplicate");
}
