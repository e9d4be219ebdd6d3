//! `drills-pass`: a STOMP client that goes through what the load never does, on fresh destinations.
//!
//! A drill stays within one master's term, so its every answer is known. If its connection breaks or
//! stalls, it is given up.

use std::{fmt::Write, io, rc::Rc, time::Duration};

use bytes::{Buf, BytesMut};
use caplab_broker::client;
use caplab_core::{Change, Invariant, Seat};
use caplab_env::{Address, Env, Stream};

use super::{Phase, Shared};
use crate::{REQUEST_TIMEOUT, broker::service::STOMP_PORT};

/// In the name of each destination of a drill, and at the start of each body.
pub(super) const MARK: &str = "drill";
/// The longest pause between two drills.
const PAUSE_MILLIS: u64 = 12_000;

/// Frames, and the messages that they must bring.
///
/// A frame is a command, the name of its subscription, transaction or message, and further headers.
/// It must be refused if `!` is before it, and after `?` its receipt may wait for the later frames.
/// A message is its subscription and its name, with `*` if it
/// is redelivered. A step brings at most four, so that they fit the smallest window.
type Step = (&'static str, &'static str);

/// A limit on the broker's memory that one `BIG` message exceeds.
pub(super) const SMALL_MEMORY: usize = 8 << 10;

/// Flow control, on temporary queues. Only the first drill may be this one, since what others
/// leave behind could keep the memory full.
const FLOOD: &[Step] = &[(
    "SEND a destination:/temp-queue/drill.a BIG; ?SEND b destination:/temp-queue/drill.b; \
     SUBSCRIBE s destination:/temp-queue/drill.a ack:auto",
    "s:a",
)];

const RECONNECT: Step = ("RECONNECT", "");

const DRILLS: &[&[Step]] = &[
    // Sends in transactions, and resends.
    &[
        (
            "SUBSCRIBE s; BEGIN t; SEND a transaction:t; ABORT t; !COMMIT t",
            "",
        ),
        ("BEGIN u; SEND b transaction:u; SEND c", "s:c"),
        ("COMMIT u; SEND d persistent:false", "s:b s:d"),
        ("SEND c; SEND b; SEND a; SEND a", "s:a"),
        ("ACK s a; ACK s b; ACK s c; !ACK s c", ""),
    ],
    // Acknowledgements in transactions.
    &[
        ("SEND a; SEND b; SEND c; SUBSCRIBE s", "s:a s:b s:c"),
        (
            "BEGIN t; ACK s a transaction:t; ABORT t; BEGIN u; ACK s b transaction:u; COMMIT u",
            "",
        ),
        (
            "BEGIN v; ACK s c transaction:v; UNSUBSCRIBE s; SUBSCRIBE r",
            "r:a*",
        ),
        ("ABORT v", "r:c*"),
        ("ACK r a; ACK r c; UNSUBSCRIBE r; SUBSCRIBE s", ""),
    ],
    // A transaction that takes from two queues.
    &[
        (
            "SEND a; SEND b SECOND; SUBSCRIBE r; SUBSCRIBE s SECOND",
            "r:a s:b",
        ),
        (
            "BEGIN t; ACK r a transaction:t; ACK s b transaction:t; COMMIT t",
            "",
        ),
        RECONNECT,
        ("SUBSCRIBE r; SUBSCRIBE s SECOND", ""),
    ],
    // A transaction whose client goes.
    &[
        ("SEND a; SEND b; SUBSCRIBE s", "s:a s:b"),
        ("BEGIN t; ACK s a transaction:t; SEND c transaction:t", ""),
        RECONNECT,
        ("SUBSCRIBE s; !COMMIT t", "s:a* s:b*"),
        ("ACK s a; ACK s b", ""),
    ],
    // A transaction of which a part was refused.
    &[
        (
            "SUBSCRIBE s; BEGIN t; SEND a transaction:t; !ACK s z transaction:t; !COMMIT t",
            "",
        ),
        ("SEND b", "s:b"),
        (
            "BEGIN u; ACK s b transaction:u; !SEND c transaction:u JMSXGroupID:g; !COMMIT u",
            "",
        ),
        ("UNSUBSCRIBE s; SUBSCRIBE r", "r:b*"),
        ("ACK r b", ""),
    ],
    // Prefetch, and cumulative acknowledgements.
    &[
        (
            "SUBSCRIBE s ack:client activemq.prefetchSize:2; SEND a; SEND b; SEND c",
            "s:a s:b",
        ),
        ("ACK s a; SEND d; SEND e; SEND f", "s:c"),
        ("ACK s c", "s:d s:e"),
        ("UNSUBSCRIBE s; SUBSCRIBE r ack:client", "r:d* r:e* r:f"),
        ("ACK r f", ""),
    ],
    // Expiry and rejection.
    &[
        (
            "SEND a expires:1; SEND b expires:1 persistent:false; SEND c; SEND d",
            "",
        ),
        ("SUBSCRIBE s ack:client", "s:c s:d"),
        ("NACK s d; UNSUBSCRIBE s; SUBSCRIBE r", "r:c*"),
        ("ACK r c", ""),
    ],
    // Browsing, and automatic acknowledgement.
    &[
        (
            "SEND a; SEND b persistent:false; SUBSCRIBE s browser:true",
            "s:a s:b s:end",
        ),
        (
            "UNSUBSCRIBE s; SUBSCRIBE r ack:auto activemq.prefetchSize:1",
            "r:a r:b",
        ),
        ("UNSUBSCRIBE r; SUBSCRIBE s", ""),
    ],
    // Turns, priorities and an exclusive consumer.
    &[
        ("SUBSCRIBE r; SUBSCRIBE s; SEND a; SEND b", "r:a s:b"),
        (
            "SUBSCRIBE t activemq.priority:5 activemq.prefetchSize:1; SEND c; SEND d",
            "r:d t:c",
        ),
        (
            "SUBSCRIBE u activemq.exclusive:true; SEND e; SEND f",
            "u:e u:f",
        ),
        ("ACK r a; ACK s b; ACK t c; ACK r d; ACK u e; ACK u f", ""),
    ],
    // The life of a durable subscription, beside a plain one.
    &[
        (
            "SUBSCRIBE s TOPIC activemq.subscriptionName:d; SUBSCRIBE t TOPIC",
            "",
        ),
        ("SEND a TOPIC; SEND a TOPIC", "s:a t:a"),
        (
            "UNSUBSCRIBE s; UNSUBSCRIBE t; SEND b TOPIC; SEND c TOPIC persistent:false",
            "",
        ),
        (
            "SUBSCRIBE s TOPIC activemq.subscriptionName:d; SUBSCRIBE t TOPIC",
            "s:a* s:b s:c",
        ),
        (
            "UNSUBSCRIBE s activemq.subscriptionName:d; SEND d TOPIC",
            "t:d",
        ),
        ("SUBSCRIBE s TOPIC activemq.subscriptionName:d", ""),
        ("UNSUBSCRIBE s activemq.subscriptionName:d", ""),
    ],
];

/// What went wrong in a drill, if anything.
#[derive(Debug)]
struct Drilled(Result<(), String>);

pub(super) fn invariant() -> Invariant {
    let [drills] = Invariant::panel(["drills-pass"], |it: &Change<Drilled>| [it.now.0.clone()]);
    drills.demands("Rollbacks, rejections, browsing and priorities do what they should")
}

pub(super) async fn run(seat: Seat, shared: Rc<Shared>, guide: client::Client) {
    let env = &seat.env;
    // A run may end before any drill does.
    env.instruments().state(|| Drilled(Ok(())));
    for number in 0.. {
        let pause = Duration::from_millis(env.random_below(PAUSE_MILLIS));
        env.sleep(pause).await;
        if shared.phase.get() != Phase::Load {
            return;
        }
        let Some((master, _)) = guide.connection() else {
            continue;
        };
        let steps = match number == 0 && env.random_below(3) == 0 {
            true => FLOOD,
            false => DRILLS[env.random_below(DRILLS.len() as u64) as usize],
        };
        let (address, name) = (
            Address::new(master.host(), STOMP_PORT),
            format!("{MARK}-{number}"),
        );
        let drill = go_through(env, &address, &name, steps);
        if let Ok(Ok(outcome)) = env.timeout(REQUEST_TIMEOUT, drill).await {
            let broker = shared.broker_at(&seat, &master);
            let outcome = outcome.map_err(|flaw| format!("{broker} {flaw}."));
            env.instruments().state(|| Drilled(outcome));
        }
    }
}

async fn go_through(
    env: &Env,
    broker: &Address,
    name: &str,
    steps: &[Step],
) -> io::Result<Result<(), String>> {
    let (mut session, term) = Session::open(env, broker, name).await?;
    for (frames, expected) in steps {
        if *frames == RECONNECT.0 {
            session.write("DISCONNECT\nreceipt:0\n\n\0").await?;
            session.read().await?;
            let (next, next_term) = Session::open(env, broker, name).await?;
            if next_term != term {
                return Err(io::Error::other("there was a failover"));
            }
            session = next;
            continue;
        }
        let flaw = match session.take_step(frames).await? {
            Ok(got) if got == *expected => continue,
            Ok(got) => format!("delivered [{got}] in place of [{expected}]"),
            Err(flaw) => flaw,
        };
        return Ok(Err(format!("{flaw}, after [{frames}] in {name}")));
    }
    Ok(Ok(()))
}

struct Session {
    stream: Stream,
    input: BytesMut,
    name: String,
}

impl Session {
    /// Also gives the part of the session's id that names the master's term.
    async fn open(env: &Env, broker: &Address, name: &str) -> io::Result<(Self, String)> {
        let mut session = Self {
            stream: env.connect(broker).await?,
            input: BytesMut::new(),
            name: name.to_owned(),
        };
        let greeting = format!(
            "CONNECT\naccept-version:1.1\nclient-id:{name}\n\n\0\
             SUBSCRIBE\nid:fence\ndestination:/queue/{name}.fence\n\n\0"
        );
        session.write(&greeting).await?;
        let welcome = session.read().await?;
        let id = welcome.lines().find_map(|it| it.strip_prefix("session:"));
        let (term, _) =
            (id.and_then(|it| it.rsplit_once('-'))).ok_or(io::ErrorKind::InvalidData)?;
        Ok((session, term.to_owned()))
    }

    /// Gives the messages that came, by subscription and then in order.
    async fn take_step(&mut self, frames: &str) -> io::Result<Result<String, String>> {
        let frames = Vec::from_iter(frames.split("; "));
        let text = frames.iter().enumerate().map(|it| self.encode(it.0, it.1));
        self.write(&String::from_iter(text)).await?;
        let mut unanswered = frames.clone();
        let (mut messages, mut fenced_at) = (Vec::new(), None);
        loop {
            let frame = self.read().await?;
            let (head, body) = frame.split_once("\n\n").unwrap_or_default();
            let header = |name| head.lines().find_map(|it| it.strip_prefix(name));
            if let Some(subscription) = header("subscription:") {
                if subscription == "fence" {
                    // A late message that is acknowledged automatically can make room for another.
                    if fenced_at.replace(messages.len()) == Some(messages.len()) {
                        break;
                    }
                    self.fence().await?;
                    continue;
                }
                let message = body.strip_prefix(MARK).unwrap_or("end");
                let mark = header("redelivered:").map_or("", |_| "*");
                messages.push(format!("{subscription}:{message}{mark}"));
            } else if let Some(number) = header("receipt-id:") {
                let sent = number.parse().ok().and_then(|it: usize| frames.get(it));
                match (
                    sent.ok_or(io::ErrorKind::InvalidData)?,
                    head.starts_with("ERROR"),
                ) {
                    (_, true) if is_lack_of_room(body) => return Err(io::Error::other(body)),
                    (sent, false) if sent.starts_with('!') => {
                        return Ok(Err(format!("took {sent}")));
                    }
                    (sent, true) if !sent.starts_with('!') => {
                        return Ok(Err(format!("refused {sent}, saying \"{body}\"")));
                    }
                    (sent, _) => {
                        _ = unanswered
                            .iter()
                            .position(|it| it == sent)
                            .map(|it| unanswered.remove(it))
                    }
                }
                if unanswered.iter().all(|it| it.starts_with('?')) && fenced_at.is_none() {
                    fenced_at = Some(messages.len());
                    self.fence().await?;
                }
            }
        }
        if let Some(sent) = unanswered.first() {
            return Ok(Err(format!("still withholds the receipt of {sent}")));
        }
        messages.sort_by_key(|it| it.as_bytes()[0]);
        Ok(Ok(messages.join(" ")))
    }

    /// Sends a message that comes back behind all that the broker has handed out so far.
    async fn fence(&mut self) -> io::Result<()> {
        let queue = format!("/queue/{}.fence", self.name);
        let frame = format!("SEND\ndestination:{queue}\npersistent:false\n\n\0");
        self.write(&frame).await
    }

    fn encode(&self, receipt: usize, frame: &str) -> String {
        let (name, mut words) = (&self.name, frame.trim_start_matches(['!', '?']).split(' '));
        let mut next = || words.next().expect("the frame is whole");
        let (command, subject) = (next(), next());
        let sequence = |message: &str| message.as_bytes()[0];
        let (usual, body) = match command {
            "SEND" => {
                let id = format!(
                    "caplab.producer:{name}\ncaplab.sequence:{}",
                    sequence(subject)
                );
                (id, format!("{MARK}{subject}"))
            }
            "SUBSCRIBE" => (
                format!("id:{subject}\nack:client-individual"),
                String::new(),
            ),
            "UNSUBSCRIBE" => (format!("id:{subject}"), String::new()),
            "ACK" | "NACK" => {
                let id = format!("message-id:{name}:{}", sequence(next()));
                (format!("subscription:{subject}\n{id}"), String::new())
            }
            _ => (format!("transaction:{subject}"), String::new()),
        };
        // Of two headers with one name, the first counts.
        let mut text = format!("{command}\n");
        for header in words {
            let _ = match header {
                "SECOND" => writeln!(text, "destination:/queue/{name}.second"),
                "BIG" => writeln!(text, "padding:{:SMALL_MEMORY$}", "."),
                "TOPIC" => writeln!(text, "destination:/topic/{name}"),
                _ => writeln!(text, "{header}"),
            };
        }
        text + &format!("{usual}\ndestination:/queue/{name}\nreceipt:{receipt}\n\n{body}\0")
    }

    async fn write(&mut self, frames: &str) -> io::Result<()> {
        self.stream.label("drill");
        self.stream.write_all(frames.as_bytes()).await
    }

    async fn read(&mut self) -> io::Result<String> {
        loop {
            if let Some(end) = self.input.iter().position(|it| *it == 0) {
                let frame = String::from_utf8_lossy(&self.input[..end]);
                let frame = frame.trim_start().to_owned();
                self.input.advance(end + 1);
                return Ok(frame);
            } else if self.stream.read(&mut self.input).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}

fn is_lack_of_room(cause: &str) -> bool {
    cause.contains("disk") || cause.contains("Usage")
}
