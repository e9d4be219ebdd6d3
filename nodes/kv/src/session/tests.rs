use super::*;
use crate::{MAX_VALUE_BYTES, request::tests::words};

/// Each reply's first word, or `RUN` where the data was reached. Only a master takes a transaction.
fn play(is_master: bool, script: &str) -> String {
    let mut session = Session::new(1);
    let outcomes = script.split("; ").map(words).map(|words| {
        let reply = match session.handle(&words[0], &words[1..]) {
            Turn::Answer(reply) | Turn::Last(reply) => reply,
            Turn::Ask(command) => {
                let reply = match command {
                    Command::Atomic(_) if !is_master => Reply::try_again("no master"),
                    Command::Atomic(Atomic::Begin | Atomic::Watch(_)) | Command::Info => Reply::OK,
                    _ => Reply::Status("RUN".into()),
                };
                session.handle_reply(&reply);
                reply
            }
        };
        match reply {
            Reply::Status(word) => word.into_owned(),
            Reply::Error(error) => error.split(' ').next().unwrap().to_owned(),
            _ => "OK".to_owned(),
        }
    });
    outcomes.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_block_reaches_the_data_only_at_exec_and_only_if_nothing_in_it_was_refused() {
    for (script, expected) in [
        ("MULTI; SET a 1; PING; EXEC", "OK QUEUED QUEUED RUN"),
        ("MULTI; SET a 1; DISCARD; EXEC", "OK QUEUED OK ERR"),
        ("MULTI; SET a 1; RESET; EXEC", "OK QUEUED RESET ERR"),
        ("MULTI; SET a; SET a 1; EXEC", "OK ERR QUEUED EXECABORT"),
        ("MULTI; EXEC now; SET a 1; EXEC", "OK ERR QUEUED EXECABORT"),
        ("MULTI; MULTI; SET a 1; EXEC", "OK ERR ERR EXECABORT"),
        ("MULTI; WATCH a; EXEC", "OK ERR EXECABORT"),
        ("MULTI; SELECT 1; EXEC; GET a", "OK ERR EXECABORT ERR"),
        ("MULTI now; SET a 1; EXEC; GET a", "ERR ERR EXECABORT RUN"),
        ("WATCH; MULTI; EXEC; MULTI; EXEC", "ERR OK EXECABORT OK RUN"),
        ("WATCH; UNWATCH; MULTI; EXEC", "ERR OK OK RUN"),
    ] {
        assert_eq!(play(true, script), expected, "{script}");
    }
}

#[test]
fn a_multi_that_the_mode_refuses_takes_its_commands_with_it() {
    let ended_by = |end| play(false, &format!("MULTI; SET a 1; {end}; SET a 2"));
    assert_eq!(ended_by("EXEC"), "TRYAGAIN ERR EXECABORT RUN");
    assert_eq!(ended_by("DISCARD"), "TRYAGAIN ERR OK RUN");
}

#[test]
fn a_block_past_its_limit_is_refused_whole() {
    let set = format!("SET a {}; ", "v".repeat(MAX_VALUE_BYTES));
    let outcomes = play(true, &format!("MULTI; {}EXEC", set.repeat(16)));
    assert_eq!(
        outcomes,
        format!("OK {}ERR EXECABORT", "QUEUED ".repeat(15))
    );
}

#[test]
fn a_refused_setting_bars_the_data_until_the_client_takes_it_back() {
    for (setting, remedy) in [
        ("SELECT 1", "SELECT 0"),
        ("select", "SELECT 0"),
        ("AUTH reader secret", "RESET"),
        ("HELLO 3 AUTH reader secret", "RESET"),
        ("HELLO 4", "HELLO 2"),
        ("CLIENT REPLY OFF", "CLIENT REPLY ON"),
        ("CLIENT TRACKING ON", "CLIENT TRACKING OFF"),
        ("SUBSCRIBE news", "RESET"),
        ("MONITOR", "RESET"),
    ] {
        let script = format!("{setting}; SET a 1; GET a; INFO; MULTI; EXEC; {remedy}; GET a");
        let outcomes = play(true, &script);
        let (_, rest) = outcomes.split_once(' ').unwrap();
        let rest = rest.replace("RESET", "OK");
        assert_eq!(rest, "ERR ERR OK ERR EXECABORT OK RUN", "{setting}");
    }
    let outcomes = play(true, "AUTH secret; SELECT 0; HELLO 3; GET a");
    assert_eq!(outcomes, "ERR OK OK ERR");
}
