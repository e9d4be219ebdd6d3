//! Relays every connection, and applies distance, partitions, latency and resets to it.
//!
//! A proxy has accepted a connection before it knows its fate. So across a partition a connect
//! succeeds and then hears nothing, and one to a closed port succeeds and is then reset.

use std::{
    cell::Cell,
    collections::BTreeMap,
    io,
    net::SocketAddr,
    pin::pin,
    rc::{Rc, Weak},
    sync::Arc,
    time::Duration,
};

use bytes::BytesMut;
use caplab_env::Env;
use caplab_faults::{Effect, Fault, Place, Strike};
use futures::future::{Either, select, try_join};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, tcp},
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until},
};

use super::{addresses::Addresses, server::Server, sockets};
use crate::Service;

/// One direction holds this many reads of up to `READ_SIZE` bytes, and then pushes back.
const READS_IN_FLIGHT: usize = 1_024;
const READ_SIZE: usize = 4 << 10;

/// Apache's follower retries a leader's port that refuses it, but gives up on one that resets it.
/// A proxy cannot refuse, so it makes those retries itself.
const FOREIGN_RETRIES: u32 = 10;
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Default)]
struct Link {
    cuts: u32,
    delay: Duration,
    resets: u32,
}

pub(super) struct Proxies {
    env: Env,
    addresses: Rc<Addresses>,
    links: BTreeMap<(Place, Place), watch::Sender<Link>>,
    servers: Weak<[Server]>,
    relayed: Cell<u64>,
}

impl Proxies {
    pub(super) fn start(
        env: &Env,
        addresses: &Rc<Addresses>,
        services: &[Arc<dyn Service>],
        servers: Weak<[Server]>,
    ) -> io::Result<Rc<Self>> {
        let files = getrlimit(Resource::Nofile);
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: files.maximum,
                ..files
            },
        )?;
        let topology = &addresses.topology;
        let pairs = topology
            .places()
            .flat_map(|from| topology.places().map(move |to| (from, to)));
        let link = |(from, to)| Link {
            delay: topology.latency(from, to),
            ..Link::default()
        };
        let proxies = Rc::new(Self {
            env: env.clone(),
            addresses: addresses.clone(),
            links: pairs
                .clone()
                .map(|pair| (pair, watch::Sender::new(link(pair))))
                .collect(),
            servers,
            relayed: Cell::new(0),
        });
        for (caller, callee) in pairs {
            let host = topology.host(callee);
            for port in topology
                .service(callee)
                .map_or(Vec::new(), |it| services[it].ports())
            {
                let listener =
                    std::net::TcpListener::bind((addresses.dialled(caller, host), port))?;
                listener.set_nonblocking(true)?;
                let upstream = (addresses.bound(host), port).into();
                env.spawn(proxies.clone().accept(
                    TcpListener::from_std(listener)?,
                    caller,
                    callee,
                    upstream,
                ));
            }
        }
        Ok(proxies)
    }

    /// How many reads have been passed on.
    pub(super) fn relayed(&self) -> u64 {
        self.relayed.get()
    }

    pub(super) fn switch(&self, fault: &Fault, strike: &Strike, on: bool) {
        for pair in &strike.links {
            self.links[pair].send_modify(|link| match (fault.effect, on) {
                (Effect::Partition { .. }, true) => link.cuts += 1,
                (Effect::Partition { .. }, false) => link.cuts -= 1,
                (Effect::Latency { delay }, true) => link.delay += delay,
                (Effect::Latency { delay }, false) => link.delay -= delay,
                _ => link.resets += 1,
            });
        }
    }

    async fn accept(
        self: Rc<Self>,
        listener: TcpListener,
        caller: Place,
        callee: Place,
        upstream: SocketAddr,
    ) {
        while let Ok((near, _)) = listener.accept().await {
            // A server advertises its own name for itself, which anyone may then dial.
            let caller = if caller == callee {
                self.caller_of(&near, callee)
            } else {
                Some(caller)
            };
            let Some(caller) = caller else { continue };
            let proxies = self.clone();
            self.env.spawn(async move {
                if let Err(error) = proxies.relay(near, caller, callee, upstream).await {
                    tracing::trace!("a connection to {upstream} ended: {error}");
                }
            });
        }
    }

    /// Who is at the other end of `near`, unless they have closed it already.
    fn caller_of(&self, near: &TcpStream, callee: Place) -> Option<Place> {
        let inode = sockets::inode(near.peer_addr().ok()?, near.local_addr().ok()?)?;
        let holds = |server: &&Server| {
            server
                .process_id()
                .is_some_and(|it| sockets::is_held_by(inode, it))
        };
        let caller = self
            .servers
            .upgrade()?
            .iter()
            .find(holds)
            .map(|it| it.place);
        if caller.is_none() && inode != 0 {
            let name = self.addresses.topology.name(callee);
            tracing::warn!("refused a client that dialled the address which {name} advertises");
        }
        caller
    }

    fn is_foreign(&self, place: Place) -> bool {
        let servers = self.servers.upgrade();
        servers.is_some_and(|all| all.iter().any(|it| it.place == place && !it.is_ours))
    }

    async fn relay(
        &self,
        mut near: TcpStream,
        caller: Place,
        callee: Place,
        upstream: SocketAddr,
    ) -> io::Result<()> {
        let (out, back) = (
            &self.links[&(caller, callee)],
            &self.links[&(callee, caller)],
        );
        let resets = out.borrow().resets;
        // Until a side has been closed in good order, dropping it resets it.
        near.set_zero_linger()?;
        whole(out).await;
        whole(back).await;
        let is_foreign = self.is_foreign(caller);
        let mut far = connect(upstream, if is_foreign { FOREIGN_RETRIES } else { 0 }).await?;
        far.set_zero_linger()?;
        near.set_nodelay(true)?;
        far.set_nodelay(true)?;
        if is_foreign {
            let mut greeting = BytesMut::with_capacity(READ_SIZE);
            near.read_buf(&mut greeting).await?;
            self.addresses.translate(&mut greeting, caller, callee);
            whole(out).await;
            far.write_all(&greeting).await?;
        }
        let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
        let traffic = pin!(try_join(
            self.pump(from_near, to_far, out),
            self.pump(from_far, to_near, back)
        ));
        let mut link = out.subscribe();
        match select(traffic, pin!(link.wait_for(|it| it.resets != resets))).await {
            Either::Left((outcome, _)) => outcome.map(drop),
            Either::Right(_) => Err(io::ErrorKind::ConnectionReset.into()),
        }
    }

    /// Carries one direction. Its end, or its reset, is held and delayed like its data.
    async fn pump(
        &self,
        mut source: tcp::ReadHalf<'_>,
        mut sink: tcp::WriteHalf<'_>,
        link: &watch::Sender<Link>,
    ) -> io::Result<()> {
        let (sender, mut in_flight) = mpsc::channel(READS_IN_FLIGHT);
        let read = async move {
            loop {
                let mut bytes = BytesMut::with_capacity(READ_SIZE);
                let outcome = source.read_buf(&mut bytes).await.map(|_| bytes);
                let is_last = !outcome.as_ref().is_ok_and(|it| !it.is_empty());
                let due = Instant::now() + link.borrow().delay;
                if sender.send((due, outcome)).await.is_err() || is_last {
                    return Ok(());
                }
            }
        };
        let write = async {
            let mut is_open = true;
            while let Some((due, outcome)) = in_flight.recv().await {
                // A timer would round every hop up to a millisecond.
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                whole(link).await;
                self.relayed.update(|it| it + 1);
                // The other direction reports a failed write, once a partition lets it.
                is_open &= sink.write_all(&outcome?).await.is_ok();
            }
            if is_open {
                sink.shutdown().await?;
            }
            io::Result::Ok(())
        };
        try_join(read, write).await.map(drop)
    }
}

async fn connect(upstream: SocketAddr, retries: u32) -> io::Result<TcpStream> {
    for _ in 0..retries {
        match TcpStream::connect(upstream).await {
            Ok(stream) => return Ok(stream),
            Err(_) => sleep(RETRY_INTERVAL).await,
        }
    }
    TcpStream::connect(upstream).await
}

/// Waits until no partition cuts `link`.
async fn whole(link: &watch::Sender<Link>) {
    drop(link.subscribe().wait_for(|it| it.cuts == 0).await);
}
