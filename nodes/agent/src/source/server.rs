//! The sources that listen: for plain lines, and for other agents. Each connection is a task.

use std::{
    collections::VecDeque,
    future::poll_fn,
    io,
    rc::Rc,
    task::{Context, Poll, ready},
};

use bytes::{Buf, BytesMut};
use caplab_env::{Address, Env, Listener, Stream, frame::Framed, is_loopback};
use futures::{
    FutureExt, SinkExt, StreamExt,
    channel::mpsc,
    future::{AbortHandle, LocalBoxFuture, abortable},
};

use super::Content;
use crate::{
    Intake, LineSplitter, Reliability, Source,
    sink::collector::{FRAME_LIMIT, Reply, Request, is_answered},
};

/// One more is turned away. Closing a silent one for it would lose the next line written there.
const MOST_CONNECTIONS: usize = 4096;
/// A client that does not read its acknowledgements is not read either, once it is owed these.
const MOST_UNSENT_BYTES: usize = 64 << 10;
const MOST_UNCONFIRMED: usize = 1024;
/// So many may wait for the node before a connection must, and must then be woken for each.
const SHARED_INTAKES: usize = 4;

#[derive(Clone, Copy)]
pub(super) enum Protocol {
    Lines {
        line_limit: usize,
        acknowledge: bool,
    },
    Agents,
}

pub(super) struct Server {
    env: Env,
    address: Address,
    protocol: Protocol,
    listener: Option<Listener>,
    connections: Vec<Connection>,
    most_connections: usize,
    is_turning_away: bool,
    sender: Chute,
    intakes: mpsc::Receiver<Intake>,
}

/// Dropping it ends the connection's task.
struct Connection {
    task: AbortHandle,
    /// The task holds a clone while it runs.
    life: Rc<()>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A connection's way to the node. It holds one intake besides the shared ones, so a full node stops
/// the reading.
type Chute = mpsc::Sender<Intake>;

impl Server {
    pub(super) fn new(env: &Env, address: &Address, protocol: Protocol) -> Self {
        let (sender, intakes) = mpsc::channel(SHARED_INTAKES);
        Self {
            env: env.clone(),
            address: address.clone(),
            protocol,
            listener: None,
            connections: Vec::new(),
            most_connections: MOST_CONNECTIONS,
            is_turning_away: false,
            sender,
            intakes,
        }
    }

    fn listen(&self) -> io::Result<Listener> {
        let address = &self.address;
        let listener = self
            .env
            .listen(address)
            .map_err(|error| io::Error::other(format!("cannot listen on {address}: {error}")))?;
        if is_loopback(address.host()) {
            tracing::info!(
                "{address} takes events from this host only; for others, name an interface in \
                 the source, as in 0.0.0.0:{}",
                address.port()
            );
        }
        Ok(listener)
    }

    fn admit_all(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        if self.listener.is_none() {
            self.listener = Some(self.listen()?);
        }
        while let Some(listener) = &mut self.listener
            && let Poll::Ready(stream) = listener.poll_accept(context)?
        {
            self.admit(stream);
        }
        Ok(())
    }

    fn admit(&mut self, stream: Stream) {
        let connections = &mut self.connections;
        connections.retain(|it| Rc::strong_count(&it.life) > 1);
        let is_full = connections.len() >= self.most_connections;
        if is_full && !self.is_turning_away {
            tracing::warn!(
                "{} has {} connections, and turns more away",
                self.address,
                self.most_connections
            );
        }
        self.is_turning_away = is_full;
        if is_full {
            return;
        }
        let (life, chute) = (Rc::new(()), self.sender.clone());
        let living = life.clone();
        let (protocol, peer) = (self.protocol, stream.peer().clone());
        let (serving, task) = abortable(async move {
            let outcome = match protocol {
                Protocol::Lines {
                    line_limit,
                    acknowledge,
                } => take_lines(stream, chute, line_limit, acknowledge).await,
                Protocol::Agents => take_batches(stream, chute).await,
            };
            if let Err(error) = outcome {
                tracing::debug!("the connection of {peer} ended: {error}");
            }
            drop(living);
        });
        self.env.spawn(serving.map(drop));
        connections.push(Connection { task, life });
    }
}

impl Source for Server {
    fn read(&mut self) -> LocalBoxFuture<'_, io::Result<Option<Intake>>> {
        Box::pin(poll_fn(|context| {
            let accepted = self.admit_all(context);
            // A port that fails to accept must not hold up the connections that it has.
            match self.intakes.poll_next_unpin(context) {
                Poll::Pending => {
                    accepted.map_or_else(|it| Poll::Ready(Err(it)), |()| Poll::Pending)
                }
                intake => intake.map(Ok),
            }
        }))
    }

    fn is_fleeting(&self) -> bool {
        matches!(self.protocol, Protocol::Lines { acknowledge, .. } if !acknowledge)
    }
}

async fn take_batches(stream: Stream, mut chute: Chute) -> io::Result<()> {
    let mut agent = Framed::new(stream, FRAME_LIMIT);
    loop {
        let Request::Deliver(batches) = agent.receive().await?;
        let (is_answered, mut confirmations) = (is_answered(&batches), Vec::new());
        for batch in batches {
            let is_awaited = batch.reliability() != Reliability::BestEffort;
            let mut intake = Intake::of(Content::Relayed(batch));
            confirmations.extend(is_awaited.then(|| intake.confirmation()));
            chute.send(intake).await.map_err(io::Error::other)?;
        }
        if is_answered {
            let mut reply = Reply::Taken;
            for confirmation in confirmations {
                if !confirmation.await {
                    reply = Reply::Failed;
                }
            }
            agent.send("acknowledge", &reply).await?;
        }
    }
}

async fn take_lines(
    mut stream: Stream,
    mut chute: Chute,
    limit: usize,
    acknowledge: bool,
) -> io::Result<()> {
    let (mut splitter, mut input, mut is_open) = (LineSplitter::new(limit), BytesMut::new(), true);
    let mut unconfirmed: VecDeque<(u64, LocalBoxFuture<'_, bool>)> = VecDeque::new();
    let mut unsent = BytesMut::new();
    poll_fn(|context| {
        loop {
            while let Some((count, confirmation)) = unconfirmed.front_mut()
                && let Poll::Ready(is_safe) = confirmation.poll_unpin(context)
            {
                if !is_safe {
                    return Poll::Ready(Err(io::Error::other("its lines were given up")));
                }
                (0..*count).for_each(|_| unsent.extend_from_slice(b"OK\n"));
                unconfirmed.pop_front();
                stream.label("ok");
            }
            while !unsent.is_empty()
                && let Poll::Ready(length) = stream.poll_write(context, &unsent)?
            {
                unsent.advance(length);
            }
            if !is_open && unconfirmed.is_empty() && unsent.is_empty() {
                return Poll::Ready(Ok(()));
            } else if !is_open
                || unconfirmed.len() >= MOST_UNCONFIRMED
                || unsent.len() >= MOST_UNSENT_BYTES
            {
                return Poll::Pending;
            }
            ready!(chute.poll_ready(context)).map_err(io::Error::other)?;
            is_open = ready!(stream.poll_read(context, &mut input))? > 0;
            let lines = if is_open {
                splitter.feed(&input)
            } else {
                splitter.finish()
            };
            input.clear();
            if !lines.is_empty() {
                let (count, mut intake) = (lines.count, Intake::new(lines));
                unconfirmed
                    .extend(acknowledge.then(|| (count, intake.confirmation().boxed_local())));
                chute.start_send(intake).map_err(io::Error::other)?;
            }
        }
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, time::Duration};

    use caplab_env::real;
    use futures::future::{Either, select};

    use super::*;

    /// What comes next, which is nothing once the port has closed the connection.
    async fn answer(client: &mut Stream) -> BytesMut {
        let mut input = BytesMut::new();
        let reading = poll_fn(|context| client.poll_read(context, &mut input));
        reading.await.unwrap();
        input
    }

    async fn assert_served(client: &mut Stream) {
        let writing = poll_fn(|context| client.poll_write(context, b"line\n"));
        assert_eq!(writing.await.unwrap(), 5);
        assert_eq!(answer(client).await, "OK\n");
    }

    #[test]
    fn a_full_port_turns_a_newcomer_away_and_keeps_its_clients() {
        let test = async |env: Env| {
            let protocol = Protocol::Lines {
                line_limit: 100,
                acknowledge: true,
            };
            let mut server = Server::new(&env, &Address::new("127.0.0.1", 0), protocol);
            let listener = server.listen().unwrap();
            let address = listener.address().clone();
            (server.listener, server.most_connections) = (Some(listener), 2);
            env.spawn(async move {
                while let Some(intake) = server.read().await.unwrap() {
                    intake.receipt.unwrap().confirm();
                }
            });
            let clients = pin!(async {
                let connect = async || env.connect(&address).await.unwrap();
                let (mut first, mut second) = (connect().await, connect().await);
                assert_served(&mut first).await;
                assert_served(&mut second).await;
                assert_eq!(answer(&mut connect().await).await, "");
                assert_served(&mut first).await;
                assert_served(&mut second).await;
                // One that leaves makes room.
                second.shutdown();
                assert_eq!(answer(&mut second).await, "");
                assert_served(&mut connect().await).await;
            });
            let deadline = pin!(env.sleep(Duration::from_secs(60)));
            assert!(
                matches!(select(clients, deadline).await, Either::Left(_)),
                "timed out"
            );
        };
        real::run(test).unwrap();
    }
}
