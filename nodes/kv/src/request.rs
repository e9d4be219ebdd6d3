//! Reads the words that a client sends as a request.

use bytes::Bytes;

use crate::{
    MAX_KEY_BYTES, MAX_TRANSACTION_BYTES, MAX_VALUE_BYTES,
    batch::{Action, Batch, Shape},
    command::{Atomic, Command, Form, Query, Write, integer},
    resp::{Reply, Version},
    settings,
};

/// The longest name of a connection or of its library.
const MAX_LABEL_BYTES: usize = 1 << 10;

/// What a request asks for.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Request {
    /// It needs no data, and this is its answer.
    Answered(Reply),
    Command(Command),
    Multi,
    Exec,
    Discard,
    Watch(Vec<Bytes>),
    Unwatch,
    /// Asks for the only value that a setting can have here, as `SELECT 0` does.
    Restore(Setting),
    Hello {
        version: Option<Version>,
        name: Option<Bytes>,
    },
    SetLabel(Label, Bytes),
    ClientName,
    ClientId,
    ClientInfo,
    Reset,
    Quit,
}

/// What a client says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Label {
    Name,
    Library,
    LibraryVersion,
}

/// Something about a connection that changes what its later commands do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Setting {
    Database,
    User,
    Protocol,
    Replies,
    Tracking,
    Subscription,
}

/// What a request means for those after it, which matters even if it is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intent {
    Multi,
    Watch,
    Change(Setting),
}

impl Intent {
    pub(crate) fn of(name: &[u8], arguments: &[Bytes]) -> Option<Self> {
        let verb = |verb| arguments.first().is_some_and(|it| is(it, verb));
        Some(Self::Change(match &*keyword(name) {
            "MULTI" => return Some(Self::Multi),
            "WATCH" => return Some(Self::Watch),
            "SELECT" => Setting::Database,
            "AUTH" => Setting::User,
            "HELLO" if arguments.iter().any(|it| is(it, "AUTH")) => Setting::User,
            "HELLO" => Setting::Protocol,
            "CLIENT" if verb("REPLY") => Setting::Replies,
            "CLIENT" if verb("TRACKING") => Setting::Tracking,
            "SUBSCRIBE" | "PSUBSCRIBE" | "SSUBSCRIBE" | "MONITOR" => Setting::Subscription,
            _ => return None,
        }))
    }
}

/// Each command and its arguments.
const USAGE: &[(&str, &str)] = &[
    ("GET", "key"),
    ("SET", "key value [NX | XX | IFEQ expected]"),
    ("SETNX", "key value"),
    ("DEL", "key ..."),
    ("UNLINK", "key ..."),
    ("EXISTS", "key ..."),
    ("MGET", "key ..."),
    ("MSET", "key value ..."),
    ("INCR", "key"),
    ("INCRBY", "key integer"),
    ("DECR", "key"),
    ("DECRBY", "key integer"),
    ("MULTI", ""),
    ("EXEC", ""),
    ("DISCARD", ""),
    ("WATCH", "key ..."),
    ("UNWATCH", ""),
    ("TRANSACT", "transaction, as the Rust client encodes it"),
    ("ZCARD", "key"),
    ("ZSCORE", "key member"),
    ("ZRANGE", "key start stop [WITHSCORES]"),
    ("ZREVRANGE", "key start stop [WITHSCORES]"),
    ("VGET", "key"),
    ("VSET", "key context value"),
    ("PEEK", "key"),
    ("INFO", "[section]"),
    ("PING", "[message]"),
    ("ECHO", "message"),
    ("HELLO", "[2 | 3 [SETNAME name]]"),
    ("SELECT", "0"),
    (
        "CLIENT",
        "ID | INFO | GETNAME | SETNAME name | SETINFO LIB-NAME name | SETINFO LIB-VER version \
         | REPLY ON | TRACKING OFF",
    ),
    ("CONFIG", "GET pattern ..."),
    ("RESET", ""),
    ("QUIT", ""),
];

impl Request {
    /// The request, or the reply that refuses it.
    pub(crate) fn parse(name: &[u8], arguments: &[Bytes]) -> Result<Self, Reply> {
        let known = USAGE.iter().find(|(known, _)| is(name, known));
        let &(name, usage) = known.ok_or_else(|| unknown(name))?;
        check_lengths(name, usage, arguments)?;
        if let Some(command) = on_one_key(name, arguments) {
            return Ok(Self::Command(command));
        }
        if let Some(batch) = batch(name, arguments) {
            return Ok(Self::Command(Command::Atomic(Atomic::Run(batch))));
        }
        Ok(match (name, arguments) {
            ("MULTI", []) => Self::Multi,
            ("EXEC", []) => Self::Exec,
            ("DISCARD", []) => Self::Discard,
            ("WATCH", [_, ..]) => Self::Watch(arguments.to_vec()),
            ("UNWATCH", []) => Self::Unwatch,
            ("INFO", _) => Self::Command(Command::Info),
            ("PING", []) => Self::Answered(Reply::Status("PONG".into())),
            ("PING" | "ECHO", [message]) => Self::Answered(Reply::text(message.clone())),
            ("HELLO", _) if let Some(hello) = hello(arguments)? => hello,
            ("CLIENT", [verb, rest @ ..]) if let Some(request) = client(verb, rest)? => request,
            ("SELECT", [database]) if integer(database) == Some(0) => {
                Self::Restore(Setting::Database)
            }
            ("SELECT", [_]) => {
                return Err(Reply::invalid(
                    "DB index is out of range; this server has only database 0",
                ));
            }
            ("CONFIG", [verb, patterns @ ..]) if is(verb, "GET") && !patterns.is_empty() => {
                Self::Answered(settings::matching(patterns)?)
            }
            ("RESET", []) => Self::Reset,
            ("QUIT", _) => Self::Quit,
            _ => {
                return Err(Reply::invalid(format!(
                    "syntax error; write {name} {usage}"
                )));
            }
        })
    }
}

fn unknown(name: &[u8]) -> Reply {
    if is(name, "AUTH") {
        return no_users();
    }
    let offered: Vec<_> = USAGE.iter().map(|(name, _)| *name).collect();
    Reply::invalid(format!(
        "unknown command '{}'; this server has {}",
        name[..name.len().min(40)].escape_ascii(),
        offered.join(", ")
    ))
}

fn no_users() -> Reply {
    Reply::invalid("this server has no users or passwords; connect without them")
}

fn check_lengths(name: &str, usage: &str, arguments: &[Bytes]) -> Result<(), Reply> {
    for (position, argument) in arguments.iter().enumerate() {
        let is_key = match usage {
            "key ..." => true,
            "key value ..." => position % 2 == 0,
            _ => position == 0 && usage.starts_with("key"),
        };
        let (what, longest) = match name {
            _ if is_key => ("key", MAX_KEY_BYTES),
            "TRANSACT" => ("transaction", MAX_TRANSACTION_BYTES),
            _ => ("value", MAX_VALUE_BYTES),
        };
        if argument.len() > longest {
            return Err(Reply::invalid(format!(
                "a {what} is at most {longest} bytes"
            )));
        }
    }
    Ok(())
}

fn on_one_key(name: &str, arguments: &[Bytes]) -> Option<Command> {
    let (key, rest) = arguments.split_first()?;
    let read = |form| Command::Read(key.clone(), form);
    let write = |write| Command::Write(key.clone(), write);
    let tally = |query| Command::Tally(key.clone(), query);
    Some(match (name, rest) {
        ("GET", []) => read(Form::Value),
        ("EXISTS", []) => read(Form::Exists),
        ("VGET", []) => read(Form::Versions),
        ("PEEK", []) => Command::Peek(key.clone()),
        ("SET", [value]) => write(Write::Set(value.clone())),
        ("SET", [value, option]) if is(option, "NX") => write(Write::SetIfAbsent(value.clone())),
        ("SET", [value, option]) if is(option, "XX") => write(Write::SetIfPresent(value.clone())),
        ("SET", [value, option, expected]) if is(option, "IFEQ") => {
            let (expected, value) = (expected.clone(), value.clone());
            write(Write::SetIfEqual { expected, value })
        }
        ("VSET", [context, value]) => Command::Supersede {
            key: key.clone(),
            context: context.clone(),
            value: value.clone(),
        },
        ("DEL" | "UNLINK", []) => write(Write::Delete),
        ("INCR", []) => write(Write::Increment(1)),
        ("DECR", []) => write(Write::Increment(-1)),
        ("INCRBY", [step]) => write(Write::Increment(integer(step)?)),
        ("DECRBY", [step]) => write(Write::Increment(integer(step)?.checked_neg()?)),
        // Its one argument is the transaction, which names its own keys.
        ("TRANSACT", []) if let Ok((transaction, [])) = postcard::take_from_bytes(key) => {
            Command::Write(Bytes::new(), Write::Transact(transaction))
        }
        ("ZCARD", []) => tally(Query::Size),
        ("ZSCORE", [member]) => tally(Query::Count(member.clone())),
        ("ZRANGE" | "ZREVRANGE", _) => tally(ranks(name, rest)?),
        _ => return None,
    })
}

fn batch(name: &str, arguments: &[Bytes]) -> Option<Batch> {
    let each = |action: fn(Bytes) -> Action| arguments.iter().cloned().map(action).collect();
    let count = arguments.len();
    let (actions, shape) = match (name, arguments) {
        (_, []) => return None,
        ("MGET", _) => (
            each(|key| Action::Read(key, Form::Value)),
            Shape::Values(count),
        ),
        ("EXISTS", _) => (
            each(|key| Action::Read(key, Form::Exists)),
            Shape::Sum(count),
        ),
        ("DEL" | "UNLINK", _) => (
            each(|key| Action::Write(key, Write::Delete)),
            Shape::Sum(count),
        ),
        ("MSET", _) if let (pairs, []) = arguments.as_chunks::<2>() => {
            let set = |[key, value]: [Bytes; 2]| Action::Write(key, Write::Set(value));
            let actions = pairs.iter().cloned().map(set).collect();
            (actions, Shape::Fixed(pairs.len(), Reply::OK))
        }
        ("SETNX", [key, value]) => {
            let write = Write::SetIfAbsent(value.clone());
            (vec![Action::Write(key.clone(), write)], Shape::Held)
        }
        _ => return None,
    };
    Some(Batch::new(actions, shape))
}

fn ranks(name: &str, arguments: &[Bytes]) -> Option<Query> {
    let (first, last, with_counts) = match arguments {
        [first, last] => (first, last, false),
        [first, last, option] if is(option, "WITHSCORES") => (first, last, true),
        _ => return None,
    };
    Some(Query::Ranks {
        first: integer(first)?,
        last: integer(last)?,
        descending: name == "ZREVRANGE",
        with_counts,
    })
}

fn hello(arguments: &[Bytes]) -> Result<Option<Request>, Reply> {
    let version = match arguments.first().map(|it| integer(it)) {
        None => None,
        Some(Some(2)) => Some(Version::Two),
        Some(Some(3)) => Some(Version::Three),
        Some(_) => {
            return Err(Reply::Error(
                "NOPROTO this server has versions 2 and 3".into(),
            ));
        }
    };
    let name = match arguments {
        [] | [_] => None,
        [_, option, name] if is(option, "SETNAME") => Some(label(name)?),
        _ if arguments.iter().any(|it| is(it, "AUTH")) => return Err(no_users()),
        _ => return Ok(None),
    };
    Ok(Some(Request::Hello { version, name }))
}

fn client(verb: &[u8], arguments: &[Bytes]) -> Result<Option<Request>, Reply> {
    Ok(Some(match (&*keyword(verb), arguments) {
        ("ID", []) => Request::ClientId,
        ("INFO", []) => Request::ClientInfo,
        ("GETNAME", []) => Request::ClientName,
        ("SETNAME", [name]) => Request::SetLabel(Label::Name, label(name)?),
        ("SETINFO", [what, name]) if is(what, "LIB-NAME") => {
            Request::SetLabel(Label::Library, label(name)?)
        }
        ("SETINFO", [what, version]) if is(what, "LIB-VER") => {
            Request::SetLabel(Label::LibraryVersion, label(version)?)
        }
        ("REPLY", [mode]) if is(mode, "ON") => Request::Restore(Setting::Replies),
        ("TRACKING", [mode]) if is(mode, "OFF") => Request::Restore(Setting::Tracking),
        _ => return Ok(None),
    }))
}

/// `CLIENT INFO` parts labels by spaces, so they have none.
fn label(text: &Bytes) -> Result<Bytes, Reply> {
    match text.len() <= MAX_LABEL_BYTES && text.iter().all(u8::is_ascii_graphic) {
        true => Ok(text.clone()),
        false => Err(Reply::invalid(format!(
            "a name is at most {MAX_LABEL_BYTES} printable ASCII characters, with no spaces"
        ))),
    }
}

/// `word` in capitals, cut off where no keyword is that long.
fn keyword(word: &[u8]) -> String {
    String::from_utf8_lossy(&word[..word.len().min(16)]).to_ascii_uppercase()
}

fn is(word: &[u8], keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword.as_bytes())
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn words(line: &str) -> Vec<Bytes> {
        line.split(' ').map(|it| it.to_owned().into()).collect()
    }

    fn parse(line: &str) -> Result<Request, Reply> {
        let words = words(line);
        Request::parse(&words[0], &words[1..])
    }

    #[test]
    fn keywords_ignore_case() {
        let (expected, value) = ("Old".into(), "New".into());
        let swap = Command::Write("K".into(), Write::SetIfEqual { expected, value });
        assert_eq!(parse("set K New IfEq Old"), Ok(Request::Command(swap)));
    }

    #[test]
    fn what_is_not_offered_is_refused_with_what_is() {
        let long_key = "k".repeat(MAX_KEY_BYTES + 1);
        for (line, cause) in [
            ("LPUSH a b", "unknown command 'LPUSH'; this server has GET,"),
            ("SET a b EX 10", "write SET key value [NX"),
            ("SET a b NX GET", "write SET key value [NX"),
            ("MSET a b c", "write MSET key value ..."),
            ("INCRBY a 1.5", "write INCRBY key integer"),
            ("DECRBY a -9223372036854775808", "write DECRBY key integer"),
            ("ZRANGE a 0 9 BYSCORE", "write ZRANGE key start stop"),
            ("TRANSACT zzzz", "write TRANSACT transaction"),
            ("SELECT 1", "only database 0"),
            ("HELLO 4", "NOPROTO"),
            ("HELLO 3 AUTH default secret", "no users or passwords"),
            ("CLIENT SETNAME a\nb", "a name is"),
            ("CONFIG GET [s]ave", "only * and ?"),
            (&format!("GET {long_key}"), "a key is"),
            (&format!("DEL a {long_key}"), "a key is"),
            (&format!("MSET a b {long_key} c"), "a key is"),
            (
                &format!("SET k {}", "v".repeat(MAX_VALUE_BYTES + 1)),
                "a value is",
            ),
        ] {
            let Err(Reply::Error(error)) = parse(line) else {
                panic!("accepted: {cause}");
            };
            assert!(error.contains(cause), "{error}");
        }
    }
}
