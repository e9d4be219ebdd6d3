use caplab_agent::{Reliability, SourceKind};

use super::*;

const AGENT: &str = "name = \"web-1\"\ndirectory = \"data\"\ncoordinators = [\"a:2181\"]\n\
                     [allow]\nread = [\"logs\"]\n\
                     [flows.app]\nsource = \"file:app.log\"\nsink = \"collector:b:1,c:1\"\n\
                     reliability = \"best-effort\"\nlinger = \"1.5s\"\n";

fn read(folder: &Path, text: &str) -> Result<Config, Remark> {
    let path = folder.join("agent.toml");
    std::fs::write(&path, text).unwrap();
    let loaded = AgentToml::read(&path)?;
    assert!(loaded.warnings.is_empty(), "{:?}", loaded.warnings);
    Ok(loaded.config.config)
}

#[test]
fn a_key_of_another_kind_that_asks_for_nothing_gives_one_warning() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("agent.toml");
    std::fs::write(&path, format!("{AGENT}acknowledge = false\n")).unwrap();
    let warnings = AgentToml::read(&path).unwrap().warnings;
    assert_eq!(
        Vec::from_iter(warnings.iter().map(|it| it.line)),
        [Some(11)]
    );
    assert!(warnings[0].message.contains("`acknowledge`"));
}

#[test]
fn a_file_reads_as_people_save_it_and_as_it_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let folder = &folder.path().canonicalize().unwrap();
    let config = read(folder, AGENT).unwrap();
    let flow = &config.flows["app"];
    assert_eq!(flow.source, SourceKind::File(folder.join("app.log")));
    assert_eq!(
        (flow.reliability, flow.linger.as_millis()),
        (Reliability::BestEffort, 1500)
    );
    assert_eq!(config.allow.read, [folder.join("logs")]);
    let saved = AGENT
        .replace('\n', "\r\n")
        .replace("best-effort", "Best_Effort");
    for text in [
        format!("\u{feff}{saved}"),
        AgentToml::write(&config).unwrap(),
    ] {
        assert_eq!(read(folder, &text).unwrap(), config);
    }
}

#[test]
fn mistakes_give_the_line_and_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    for (from, to, line, cause) in [
        ("web-1", "web/1", 1, "is no name"),
        ("\"logs\"", "\"\"", 5, "empty"),
        ("read = [\"logs\"]", "commands = 'a,b'", 5, "`commands`"),
        ("read", "name", 5, "at the top"),
        ("sink", "snik", 8, "did you mean `sink`"),
        ("sink = \"collector:b:1,c:1\"", "", 6, "`sink` is missing"),
        ("flows.app", "flows.\"..\"", 6, "is no name"),
        (
            "linger = \"1.5s\"",
            "spool_bytes = 1",
            6,
            "`spool_bytes` is 1",
        ),
        ("file:", "tail:", 7, "is no source"),
        ("best-effort", "best", 9, "store-on-failure"),
        ("linger", "lingers", 10, "did you mean `linger`"),
        ("linger", "roll_after", 10, "`roll_after` applies only to"),
        ("linger", "every", 10, "`every` applies only to"),
        ("\"1.5s\"", "15", 10, "duration"),
    ] {
        let remark = read(folder.path(), &AGENT.replace(from, to)).unwrap_err();
        assert!(
            remark.line == Some(line) && remark.message.contains(cause),
            "{remark}"
        );
    }
}
