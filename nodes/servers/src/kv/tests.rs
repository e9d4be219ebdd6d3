use caplab_kv::leaderless::Versions;
use caplab_store::SyncMode;

use super::*;

const NODE: &str = "mode = \"leaderless\"\ndirectory = \"data\"\nid = 2\n\
                    members = [\"a:1\", \"b:1\", \"c:1\"]\nversions = \"wall-clock\"\n\
                    patience = \"1.5s\"\n";

fn read(text: &str) -> Result<Loaded<KvToml>, Remark> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kv.toml");
    std::fs::write(&path, text).unwrap();
    KvToml::read(&path)
}

#[test]
fn a_file_reads_as_people_save_and_spell_it() {
    let saved = NODE
        .replace('\n', "\r\n")
        .replace("wall-clock", "WALL_CLOCK");
    for text in [
        NODE.to_owned(),
        format!("\u{feff}{}", saved.replace("1.5s", "1500ms")),
    ] {
        let KvToml::Leaderless(config) = read(&text).unwrap().config else {
            panic!("the mode was not read");
        };
        assert_eq!((config.id, config.n, config.r, config.w), (2, 3, 2, 2));
        assert_eq!(
            (config.versions, config.patience.as_millis()),
            (Versions::WallClock, 1500)
        );
        assert!(config.directory.is_absolute() && config.directory.ends_with("data"));
    }
}

#[test]
fn mistakes_give_the_line_and_the_cause() {
    for (from, to, line, cause) in [
        ("versions", "version", Some(5), "did you mean `versions`"),
        ("wall-clock", "vectors", Some(5), "did you mean `vector`"),
        ("\"b:1\"", "\"b\"", Some(4), "HOST:PORT"),
        ("1.5s", "15", Some(6), "duration"),
        ("id = 2", "id = 4", None, "id is 4"),
        ("id = 2", "", None, "`id` is missing"),
        ("id = 2", "id = 2\nw = 4", None, "w is 4"),
        ("b:1", "a:1", None, "a:1 is in members twice"),
        ("id = 2", "id = 2\nlisten = 65536", Some(4), "HOST:PORT"),
        ("id = 2", "id = 2\nmax_clients = 0", Some(4), "1 or more"),
        ("directory = \"data\"", "", None, "`directory`"),
        ("directory", "store.directory", Some(2), "at the top"),
        ("id = 2", "sync = 'quorum_mem'", Some(3), "`store.sync`"),
        ("\"data\"", "“data”", Some(2), "curly quotes"),
    ] {
        let remark = read(&NODE.replace(from, to)).unwrap_err();
        assert!(
            remark.line == line && remark.message.contains(cause),
            "{remark}"
        );
    }
}

#[test]
fn a_mistake_does_not_put_its_line_in_the_log() {
    let remark = read("directory = 'd'\nstore.security_tokn = 'secret'").unwrap_err();
    let text = remark.to_string();
    assert!(
        text.contains("kv.toml:2: ") && !text.contains("secret"),
        "{text}"
    );
}

#[test]
fn what_is_written_reads_back() {
    let replica =
        "directory = \"d \\\"é\\\"\"\nreads = \"local\"\n[store]\nhostname = \"h\"\nweight = 7";
    for text in [NODE, replica] {
        let config = read(text).unwrap().config;
        let again = read(&config.write().unwrap()).unwrap().config;
        assert_eq!(format!("{again:?}"), format!("{config:?}"));
    }
}

#[test]
fn a_client_port_without_an_interface_is_on_loopback_and_on_the_server_s_own_address() {
    let replica = |rest| format!("directory = 'd'\n{rest}");
    for (text, address, also_on_loopback) in [
        (replica(""), "127.0.0.1:6379", true),
        (replica("bind = '0.0.0.0:1'"), "127.0.0.1:6379", true),
        (replica("bind = 'h:1'"), "h:6379", true),
        (replica("listen = 7\nstore.hostname = 'h'"), "h:7", true),
        (replica("listen = 'g:7'\nbind = 'h:1'"), "g:7", false),
        (NODE.to_owned(), "b:6379", true),
        (format!("{NODE}bind = '[::]:1'"), "b:6379", true),
        (format!("{NODE}listen = '0.0.0.0:7'"), "0.0.0.0:7", false),
    ] {
        let found = match read(&text).unwrap().config {
            KvToml::Primary(it) => (it.listen.to_string(), it.also_on_loopback),
            KvToml::Leaderless(it) => (it.listen.to_string(), it.also_on_loopback),
        };
        assert_eq!(found, (address.to_owned(), also_on_loopback), "{text}");
    }
}

#[test]
fn settings_that_the_mode_would_silently_ignore_are_warned_of() {
    let without_mode = NODE.replace("mode = \"leaderless\"", "");
    for text in [without_mode, format!("{NODE}store.security_token = 't'")] {
        let warnings = read(&text).unwrap().warnings;
        assert!(warnings[0].message.contains("no effect"), "{text}");
    }
}

#[test]
fn a_store_syncs_a_quorum_s_disks_unless_told_otherwise() {
    let KvToml::Primary(config) = read("directory = 'd'").unwrap().config else {
        panic!("primary is the default mode");
    };
    assert_eq!(config.store.sync, SyncMode::QuorumDisk);
}

#[test]
fn a_store_that_can_lose_writes_is_warned_of() {
    let warnings = |sync| {
        read(&format!("directory = \"d\"\n[store]\nsync = \"{sync}\""))
            .unwrap()
            .warnings
    };
    assert_eq!(warnings("quorum_disk"), []);
    assert_eq!(warnings("quorum_mem")[0].line, Some(3));
}
