//! Who is who on Maelstrom's network, and how a message gets from one to another.

use std::{fmt, rc::Rc, sync::Arc, time::Duration};

use caplab_core::{Console, ScenarioError, Table};
use caplab_env::Env;
use caplab_sim::{Letter, Mailbox, Post};

use super::{
    Settings,
    message::{self, Message},
};
use crate::{maelstrom::Services, names::intern};

/// The targets of the log lines of `--log-net-send` and `--log-net-recv`.
pub const LOG_OF_SENDS: &str = "caplab::send";
/// See [`LOG_OF_SENDS`].
pub const LOG_OF_RECEIPTS: &str = "caplab::receive";

/// How long messages take that involve no client. A client's delay would hide anomalies.
#[derive(Clone, Copy)]
pub(super) struct Latency {
    mean: Duration,
    spread: Spread,
}

#[derive(Clone, Copy)]
enum Spread {
    Constant,
    Uniform,
    Exponential,
}

impl Latency {
    pub(super) fn read(table: &Table) -> Result<Self, ScenarioError> {
        let spreads = [
            ("constant", Spread::Constant),
            ("uniform", Spread::Uniform),
            ("exponential", Spread::Exponential),
        ];
        let (none, longest) = (Duration::ZERO, Duration::from_secs(60));
        Ok(Self {
            mean: table.duration("latency", none, none..=longest)?,
            spread: table.choice("latency_dist", Spread::Constant, spreads)?,
        })
    }

    fn draw(self, env: &Env) -> Duration {
        let share = || (env.random() >> 11) as f64 / (1u64 << 53) as f64;
        match self.spread {
            Spread::Constant => self.mean,
            Spread::Uniform => self.mean.mul_f64(2.0 * share()),
            Spread::Exponential => self.mean.mul_f64(-(1.0 - share()).ln()),
        }
    }
}

/// A sender or a receiver, by its number from 0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Party {
    Node(usize),
    Client(usize),
    /// The client after the last, from which `init` comes.
    Starter,
    Service(usize),
}

/// The network, as one process reaches it.
pub(super) struct Network {
    pub(super) settings: Arc<Settings>,
    pub(super) env: Env,
    pub(super) console: Console,
    post: Rc<Post>,
}

impl Network {
    pub(super) fn new(settings: &Arc<Settings>, env: &Env, console: &Console) -> Self {
        Self {
            post: console.post().expect("a run of nodes has a post").clone(),
            settings: settings.clone(),
            env: env.clone(),
            console: console.clone(),
        }
    }

    fn hosts(&self) -> usize {
        self.console.topology().hosts()
    }

    /// The node of this process's host.
    pub(super) fn near_node(&self) -> Party {
        Party::Node(self.console.topology().host(self.console.place()) - 1)
    }

    pub(super) fn node_names(&self) -> Vec<String> {
        Vec::from_iter((0..self.hosts()).map(|it| self.name(Party::Node(it))))
    }

    pub(super) fn name(&self, party: Party) -> String {
        match party {
            Party::Node(number) => self.console.topology().host_name(number + 1),
            Party::Client(number) => format!("c{number}"),
            Party::Starter => format!("c{}", self.settings.clients),
            Party::Service(number) => Services::NAMES[number].to_owned(),
        }
    }

    fn party(&self, name: &str) -> Option<Party> {
        let (clients, number) = (self.settings.clients, name.get(1..)?.parse().ok());
        let party = match (name.as_bytes()[0], number) {
            (b'n', Some(number)) if number < self.hosts() => Party::Node(number),
            (b'c', Some(number)) if number < clients => Party::Client(number),
            (b'c', Some(_)) => Party::Starter,
            _ if !self.settings.has_services => return None,
            _ => Party::Service(Services::NAMES.iter().position(|it| *it == name)?),
        };
        (self.name(party) == name).then_some(party)
    }

    /// Whom `message` says that it is from and for. As on Maelstrom, a node may pass a request on
    /// in its client's name. An error is a clause that has the writer as its subject.
    pub(super) fn route(&self, message: &Message<'_>) -> Result<[Party; 2], String> {
        let find = |key: &str, name: &str| {
            self.party(name).ok_or_else(|| {
                let nodes = match self.hosts() {
                    1 => "the node n0".to_owned(),
                    hosts => format!("a node from n0 to n{}", hosts - 1),
                };
                let services = match self.settings.has_services {
                    true => format!("one of {}", Services::NAMES.join(", ")),
                    false => "no service, since this scenario has none".to_owned(),
                };
                message.flaw(format_args!(
                    "whose `{key}` is unknown. It must be {nodes}, a client that has sent \
                     a request, or {services}"
                ))
            })
        };
        Ok([
            find("src", &message.source)?,
            find("dest", &message.destination)?,
        ])
    }

    /// All services share one mailbox, and the starter has none.
    fn address(&self, party: Party) -> usize {
        match party {
            Party::Node(number) => number,
            Party::Client(number) => self.hosts() + number,
            Party::Starter => usize::MAX - 1,
            Party::Service(_) => usize::MAX,
        }
    }

    pub(super) fn open(&self, party: Party) -> Mailbox {
        self.post.open(self.address(party))
    }

    /// The line that a node reads.
    pub(super) fn line(&self, parties: [Party; 2], body: &str) -> String {
        let (id, [source, destination]) = (self.post.sent(), parties.map(|it| self.name(it)));
        format!(r#"{{"id":{id},"src":"{source}","dest":"{destination}","body":{body}}}"#)
    }

    /// Sends the JSON object `body`. An error is a clause that has the sender as its subject.
    pub(super) fn send(&self, parties: [Party; 2], body: &str) -> Result<(), String> {
        let (topology, here) = (self.console.topology(), self.console.place());
        // A service is beside whomever it talks to, so that no fault comes between them.
        let place = |party, other| match (party, other) {
            (Party::Node(number), _) => topology.process(0, number + 1),
            (Party::Client(number), _) | (_, Party::Node(number)) => topology.client(number),
            _ => topology.client(0),
        };
        let [source, destination] = parties;
        let is_client = |it: &Party| matches!(it, Party::Client(_) | Party::Starter);
        let is_of_a_client = parties.iter().any(is_client);
        let text = self.line(parties, body);
        tracing::debug!(target: LOG_OF_SENDS, "sends {text}");
        let kind = (self.console.has_detail()).then(|| message::field::<String>(body, "type"));
        // The diagram has a line for each node, and one for all others beside it.
        let summary = fmt::from_fn(|out| {
            for (word, party) in [("from", source), ("to", destination)] {
                if !matches!(party, Party::Node(_)) {
                    write!(out, "{word} {}, ", self.name(party))?;
                }
            }
            message::summarize(body, out)
        });
        let letter = Letter {
            from: topology
                .service(here)
                .map_or(place(source, destination), |_| here),
            to: place(destination, source),
            address: self.address(destination),
            latency: match is_of_a_client {
                true => Duration::ZERO,
                false => self.settings.latency.draw(&self.env),
            },
            name: kind
                .flatten()
                .and_then(|it| intern(&it))
                .unwrap_or("message"),
            summary: &summary,
            is_of_a_client,
            text,
        };
        self.post.send(letter).map_err(|_| {
            let limit = Post::MOST_BYTES >> 20;
            format!("sent a message while {limit} MiB were on their way or unread, the limit")
        })
    }
}
