//! `caplabd`, as far as it can be tried without a third-party client.

use std::{process::Command, thread::sleep, time::Duration};

use caplab_process::Process;

use super::{Finished, Folder};

const CAPLABD: &str = env!("CARGO_BIN_EXE_caplabd");

#[test]
fn only_the_testbed_links_the_simulator() {
    let names_madsim = |path| {
        let binary = std::fs::read(path).unwrap();
        // Splitting at one letter is far quicker, unoptimised, than comparing at every byte.
        binary
            .split(|byte| *byte == b'm')
            .any(|rest| rest.starts_with(b"adsi"))
    };
    assert!(names_madsim(env!("CARGO_BIN_EXE_caplab")));
    assert!(!names_madsim(CAPLABD));
}

#[test]
fn a_mistake_in_a_brokers_file_gives_status_2_and_its_line() {
    let folder = Folder::new();
    folder.write(
        "activemq.xml",
        "<beans>\n<broker brokerName=“mq”/>\n</beans>",
    );
    let mut command = Command::new(CAPLABD);
    command
        .current_dir(folder.0.path())
        .args(["broker", "--config", "activemq.xml"]);
    let Finished { status, stderr, .. } = command.output().unwrap().into();
    assert!(
        status == 2 && stderr.contains("activemq.xml:2: a curly quote"),
        "{stderr}"
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_command_that_an_agent_runs_does_not_inherit_the_status_pipe() {
    let folder = Folder::new();
    let config = r#"
        name = "lister"
        directory = "data"
        flows.list = { source = "command:sh -c 'ls -l /proc/self/fd/; echo end'", sink = "files:out" }
    "#;
    folder.write("agent.toml", config);
    let path = |name| folder.0.path().join(name);
    let command = [
        CAPLABD,
        "agent",
        "--config",
        path("agent.toml").to_str().unwrap(),
    ]
    .map(String::from);
    let agent = Process::start(&command, &path("log")).unwrap();
    let listing = (0..600).find_map(|_| {
        sleep(Duration::from_millis(50));
        let mut files = path("out").read_dir().ok()?.flatten();
        files.find_map(|it| {
            std::fs::read_to_string(it.path())
                .ok()
                .filter(|it| it.ends_with("end\n"))
        })
    });
    let listing = listing.unwrap_or_else(|| panic!("{}", agent.last_words()));
    assert!(
        listing.contains("0 -> /dev/null") && !listing.contains("socket:"),
        "{listing}"
    );
}
