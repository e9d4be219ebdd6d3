//! All that lies outside the replicas: the network, the coordinator, and the transcript.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt::Write as _,
    rc::Rc,
    time::Duration,
};

use caplab_env::{Address, ConnectionId, Instant};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    format::{Kind, epoch_of},
    protocol::{Input, News, Outside, ToMaster, ToSlave},
    registry::{Claim, Registry, View, Write},
};

/// A replica's number, which is also its port and its identity.
pub(super) type Id = u16;

pub(super) const REPLICAS: [Id; 3] = [1, 2, 3];
pub(super) const SESSION_TIMEOUT: Duration = Duration::from_secs(2);

struct Link {
    slave: Id,
    master: Id,
    /// Once something is lost on a connection, nothing later arrives.
    is_broken: bool,
    is_attached: bool,
    /// The last that were written down. A message that only repeats them is an idle heartbeat.
    commit: u64,
    stored: u64,
}

#[derive(Default)]
pub(super) struct World {
    pub(super) now: Instant,
    /// The replica whose step this is.
    pub(super) current: Id,
    pub(super) in_flight: VecDeque<(Id, Input)>,
    pub(super) registry: Registry,
    /// With the replica whose session holds it.
    claim: Option<(Id, Claim)>,
    links: BTreeMap<ConnectionId, Link>,
    last_number: u64,
    /// This replica reaches no other.
    pub(super) cut_off: Option<Id>,
    /// This one does not reach the coordinator, and its session ends at that time.
    pub(super) silent: Option<(Id, Instant)>,
    pub(super) shows_rounds: bool,
    pub(super) transcript: String,
}

/// As the receiver decodes it.
fn copy<M: Serialize + DeserializeOwned>(message: &M) -> M {
    postcard::from_bytes(&postcard::to_stdvec(message).unwrap()).unwrap()
}

impl World {
    pub(super) fn narrate(&mut self, text: &str) {
        writeln!(self.transcript, "# {text}").unwrap();
    }

    pub(super) fn note(&mut self, text: &str) {
        writeln!(self.transcript, "{}       {text}", self.current).unwrap();
    }

    fn is_silent(&self, id: Id) -> bool {
        self.silent.is_some_and(|it| it.0 == id)
    }

    /// Sends a view to each replica that the coordinator reaches.
    pub(super) fn notify(&mut self) {
        for id in REPLICAS {
            let view = View {
                claim: self.claim.as_ref().map(|it| it.1.clone()),
                owns_claim: self.claim.as_ref().is_some_and(|it| it.0 == id),
                registry: self.registry.clone(),
                version: Some(0),
            };
            if !self.is_silent(id) {
                let news = News::Seen(Rc::new(view));
                self.in_flight.push_back((id, Input::Coordinator(news)));
            }
        }
    }

    /// When the coordinator will delete the claim.
    pub(super) fn claim_expiry(&self) -> Instant {
        match (&self.claim, self.silent) {
            (Some((holder, _)), Some((id, expiry))) if *holder == id => expiry,
            _ => Instant::NEVER,
        }
    }

    pub(super) fn expire_claim(&mut self) {
        if self.now >= self.claim_expiry() {
            let (holder, _) = self.claim.take().unwrap();
            self.narrate(&format!(
                "the session of {holder} expires, and its claim with it"
            ));
            self.notify();
        }
    }

    /// Lets everyone reach everyone. Both ends of a broken link learn that it is.
    pub(super) fn heal(&mut self) {
        self.cut_off = None;
        for (id, link) in self.links.extract_if(.., |_, it| it.is_broken) {
            let ends = [link.master, link.slave];
            self.in_flight
                .extend(ends.map(|it| (it, Input::Closed(id))));
        }
        if let Some((id, expiry)) = self.silent.take() {
            if self.now >= expiry {
                (self.in_flight).push_back((id, Input::Coordinator(News::Expired)));
            }
            self.notify();
        }
    }

    /// Sends `input` to the other end of a link, and writes `text` down.
    fn post(&mut self, id: ConnectionId, input: Input, text: Option<String>) {
        let Some(link) = self.links.get_mut(&id) else {
            return;
        };
        let (from, ends) = (self.current, [link.master, link.slave]);
        let to = ends[usize::from(ends[0] == from)];
        link.is_broken |= self.cut_off.is_some_and(|it| ends.contains(&it));
        if let Some(text) = text {
            let arrow = if link.is_broken { "-x" } else { "->" };
            writeln!(self.transcript, "{from} {arrow} {to}  {text}").unwrap();
        }
        if !link.is_broken {
            self.in_flight.push_back((to, input));
        }
    }
}

impl Outside for World {
    fn dial(&mut self, address: &Address) -> ConnectionId {
        let id = ConnectionId::new(self.random());
        let link = Link {
            slave: self.current,
            master: address.port(),
            is_broken: false,
            is_attached: false,
            commit: 0,
            stored: 0,
        };
        self.links.insert(id, link);
        self.post(id, Input::Accepted(id), None);
        id
    }

    fn send_to_master(&mut self, id: ConnectionId, message: &ToMaster) {
        let Some(link) = self.links.get_mut(&id) else {
            return;
        };
        let text = match message {
            // One that is cut off dials again and again.
            _ if link.is_broken => None,
            ToMaster::Hello(it) | ToMaster::Knock(it) => {
                Some(format!("{}, epoch {}", message.name(), it.epoch))
            }
            ToMaster::Ballot(it) => {
                let (epoch, index) = (it.lineage.last_epoch(), it.last);
                Some(format!("ballot: my log ends at {epoch}.{index}"))
            }
            ToMaster::Ack(it) if it.stored > link.stored => {
                link.stored = it.stored;
                Some(format!("ack {}", it.stored))
            }
            ToMaster::Ack(it) => self.shows_rounds.then(|| format!("ack round {}", it.round)),
        };
        self.post(id, Input::FromSlave(id, copy(message)), text);
    }

    fn send_to_slave(&mut self, id: ConnectionId, message: &ToSlave) {
        let Some(link) = self.links.get_mut(&id) else {
            return;
        };
        link.is_attached |= matches!(message, ToSlave::Attach(_));
        let text = match message {
            ToSlave::Attach(it) => Some(match it.copy {
                Some(_) => format!("attach: take a new copy, through {}", it.target),
                None => format!("attach: go on after {}", it.after),
            }),
            ToSlave::Checkpoint(_) | ToSlave::Refusal(_) => Some(message.name().to_owned()),
            ToSlave::Append {
                first,
                records,
                commit,
                round,
            } => {
                let describe = |(index, record): (u64, &caplab_journal::Record)| {
                    let body = match Kind::of(record.tag) {
                        Kind::Accession => "(empty)",
                        _ => str::from_utf8(&record.body).unwrap(),
                    };
                    format!("{}.{index} {body}", epoch_of(record.tag))
                };
                let records: Vec<_> = (*first..).zip(records).map(describe).collect();
                let is_news = std::mem::replace(&mut link.commit, *commit) < *commit;
                match records.is_empty() {
                    false => Some(format!("append {}; commit {commit}", records.join(", "))),
                    true if self.shows_rounds => Some(format!("heartbeat, round {round}")),
                    true if link.is_broken || !link.is_attached => None,
                    true => is_news.then(|| format!("commit {commit}")),
                }
            }
        };
        self.post(id, Input::Receiving(id), None);
        self.post(id, Input::FromMaster(id, copy(message)), text);
    }

    fn is_backed_up(&mut self, _: ConnectionId) -> bool {
        false
    }

    fn close(&mut self, id: ConnectionId) {
        self.post(id, Input::Closed(id), None);
        if self.links.get(&id).is_some_and(|it| !it.is_broken) {
            self.links.remove(&id);
        }
    }

    fn close_after_flush(&mut self, id: ConnectionId) {
        self.close(id);
    }

    fn peer(&self, _: ConnectionId) -> Option<&Address> {
        None
    }

    /// Only a replica that has seen every change may write, so no write loses a race.
    fn refresh_view(&mut self) -> Result<(), Instant> {
        let is_news =
            |it: &(Id, Input)| it.0 == self.current && matches!(it.1, Input::Coordinator(_));
        match self.is_silent(self.current) || self.in_flight.iter().any(is_news) {
            true => Err(Instant::NEVER),
            false => Ok(()),
        }
    }

    fn write_registry(&mut self, write: Write) {
        self.registry = match write {
            Write::Registry(registry) => registry,
            Write::Claim(registry, claim) => {
                self.note(&format!("claims epoch {} at the coordinator", claim.epoch));
                assert!(self.claim.replace((self.current, claim)).is_none());
                registry
            }
            Write::Withdraw(registry) => {
                let heir = registry.heir.map(|it| format!(" in favour of {it}"));
                self.note(&format!("withdraws its claim{}", heir.unwrap_or_default()));
                self.claim = None;
                registry
            }
        };
        self.notify();
    }

    fn session_doubtful_from(&self) -> Instant {
        let own = self.silent.filter(|it| it.0 == self.current);
        own.map_or(Instant::NEVER, |it| it.1)
    }

    fn random(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}
