//! One foca member, on a datagram socket.

use std::collections::{BTreeMap, BTreeSet};
use std::{cell::Cell, io, num::NonZero, rc::Rc, time::Duration};

use caplab::Site;
use caplab::env::{Env, Instant, rpc};
use foca::{Codec, Config, Foca, Identity, Notification, PostcardCodec, Runtime, Timer};
#[cfg(not(feature = "fixed"))]
use foca_buggy as foca;
#[cfg(feature = "fixed")]
use foca_fixed as foca;
use rand::{SeedableRng, rngs::StdRng};
use serde::{Deserialize, Serialize};

/// For foca's datagrams, and for the clients' calls.
pub const PORT: u16 = 7000;
const SECOND: Duration = Duration::from_secs(1);

/// What a member reports to the invariant.
#[derive(Debug)]
pub struct Traffic {
    pub sent_this_second: usize,
}

/// A member that is declared down, or that restarts, comes back with another `life`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Id {
    host: usize,
    life: u32,
}

impl Identity for Id {
    fn renew(&self) -> Option<Self> {
        let life = self.life.wrapping_add(1);
        Some(Self { life, ..*self })
    }

    fn has_same_prefix(&self, other: &Self) -> bool {
        self.host == other.host
    }
}

/// What foca has asked for.
struct Requests {
    env: Env,
    datagrams: Vec<(Id, Vec<u8>)>,
    timers: BTreeMap<Instant, Vec<Timer<Id>>>,
}

impl Runtime<Id> for Requests {
    fn notify(&mut self, _: Notification<Id>) {}

    fn send_to(&mut self, to: Id, data: &[u8]) {
        self.datagrams.push((to, data.to_vec()));
    }

    fn submit_after(&mut self, timer: Timer<Id>, after: Duration) {
        let due = self.env.now() + after;
        self.timers.entry(due).or_default().push(timer);
    }
}

pub async fn run(env: Env, site: Site) -> io::Result<()> {
    let socket = env.bind(&site.listen(PORT))?;
    let hosts_seen = Rc::new(Cell::new(1));
    let (world, clients, seen) = (
        env.clone(),
        env.listen(&site.listen(PORT))?,
        hosts_seen.clone(),
    );
    env.spawn(async move { rpc::serve_on(&world, clients, async |()| Ok(seen.get())).await });

    let (host, life) = (site.host(), env.random() as u32);
    let config = Config::new_lan(NonZero::new(site.hosts() as u32).expect("there are hosts"));
    let rng = StdRng::seed_from_u64(env.random());
    let mut foca = Foca::new(Id { host, life }, config, rng, PostcardCodec);
    let mut requests = Requests {
        env: env.clone(),
        datagrams: Vec::new(),
        timers: BTreeMap::new(),
    };
    let (mut next_second, mut sent_this_second) = (env.now(), 0);

    // foca's errors are about one datagram or one timer, and it carries on after them.
    loop {
        let mut seen = BTreeSet::from([host]);
        seen.extend(foca.iter_members().map(|it| it.id().host));
        hosts_seen.set(seen.len() as u64);
        // Joining is left to foca's user. Once a second, knock at each host that is missing.
        if next_second <= env.now() {
            (next_second, sent_this_second) = (env.now() + SECOND, 0);
            for host in (1..=site.hosts()).filter(|it| !seen.contains(it)) {
                _ = foca.announce(Id { host, life: 0 }, &mut requests);
            }
        }
        while let Some(due) = requests.timers.first_entry()
            && *due.key() <= env.now()
        {
            for timer in due.remove() {
                _ = foca.handle_timer(timer, &mut requests);
            }
        }
        for (to, data) in requests.datagrams.drain(..) {
            socket.label_with("swim", || {
                let header = Codec::<Id>::decode_header(&mut PostcardCodec, &data[..]);
                format!("{:?}", header.expect("foca wrote it").message)
            });
            socket.send_to(&data, &site.address(to.host, PORT)).await?;
            sent_this_second += 1;
            env.instruments().state(|| Traffic { sent_this_second });
        }
        let next_timer = requests.timers.keys().next().unwrap_or(&Instant::NEVER);
        let wait = next_second.min(*next_timer) - env.now();
        if let Ok(datagram) = env.timeout(wait, socket.receive_from()).await {
            _ = foca.handle_data(&datagram?.0, &mut requests);
        }
    }
}
