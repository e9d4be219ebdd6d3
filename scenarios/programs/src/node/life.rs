//! One life of a node: `init` and the workload's set-up, and then messages in and out.
//!
//! Until it is set up, it gets no request of a client. It gets no peer's message either, unless it
//! has written to somebody and may be waiting for the answer.

use std::{
    future::{pending, poll_fn},
    task::{Context, Poll},
    time::Duration,
};

use caplab_env::{Instant, Role, Timer};
use caplab_guest::{Ending, Event, Guest, LONGEST_LINE, Output};
use caplab_sim::Mailbox;
use serde_json::{Value, json};

use super::{
    message::Message,
    network::{LOG_OF_RECEIPTS, Network, Party},
};
use crate::{
    command,
    maelstrom::{Reply, quoted},
    supervision,
};

const SETUP_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_UNREAD_BYTES: usize = 64 << 20;

/// What is wrong with the node, in a clause that has it as its subject.
type Flaw = String;

/// A running node: a guest, or a real process.
pub(super) trait Program {
    fn write(&self, bytes: &[u8]);
    /// How many bytes of its input wait for room in the pipe.
    fn unsent(&self) -> usize;
    fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<Event>;
}

impl Program for Guest {
    fn write(&self, bytes: &[u8]) {
        self.write(bytes);
    }

    fn unsent(&self) -> usize {
        self.unsent()
    }

    fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<Event> {
        self.poll_event(context)
    }
}

struct Life<P> {
    network: Network,
    program: P,
    mailbox: Mailbox,
    /// The requests that set it up, and how many of them it has answered.
    setup: Vec<Value>,
    answered: usize,
    /// Whether it has written to anybody since the last of those.
    has_spoken: bool,
    timer: Timer,
    deadline: Instant,
    /// When the second began whose messages are counted, and how many it has had.
    burst: (Instant, u64),
}

pub(super) async fn live(network: Network, program: impl Program) -> Result<(), String> {
    let (env, console, born) = (&network.env, network.console.clone(), network.env.now());
    console.mark_start();
    let names = network.node_names();
    let init = json!({"type": "init", "node_id": console.name(), "node_ids": names});
    let mut life = Life {
        setup: [init]
            .into_iter()
            .chain(network.settings.rules.setup(&names))
            .collect(),
        mailbox: network.open(network.near_node()),
        answered: 0,
        has_spoken: false,
        timer: env.timer(),
        deadline: Instant::NEVER,
        burst: (born, 0),
        network,
        program,
    };
    life.ask_next();
    match poll_fn(|context| life.poll(context)).await {
        Ok(ending) => {
            let (env, unanswered) = (&life.network.env, life.setup.get(life.answered));
            let unready = unanswered.map(|it| format!("answered `{}`", kind(it)));
            let advice = command::advice_on_paths(&life.network.settings.command);
            if let Some(advice) = advice.filter(|_| life.answered == 0 && !console.has_begun()) {
                console.remark(advice);
            }
            supervision::end(env, &console, ending, env.now() - born, unready).await
        }
        Err(flaw) => {
            console.refuse(flaw);
            pending().await
        }
    }
}

fn kind(body: &Value) -> &str {
    body["type"].as_str().unwrap_or_default()
}

impl<P: Program> Life<P> {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Ending, Flaw>> {
        while let Poll::Ready(event) = self.program.poll_event(context) {
            match event {
                Event::Line(Output::Standard, line) => self.take_output(&line)?,
                Event::Line(Output::Error, line) => self.take_log(&line),
                Event::Remark(remark) => self.network.console.remark(remark),
                Event::Report(_) | Event::Listening(_) => {}
                Event::Ended(Ending::Refused(refusal)) => {
                    let advice = "With --real it runs as a plain process, which has no such limit";
                    return Poll::Ready(Err(format!("{refusal}. {advice}")));
                }
                Event::Ended(ending) => return Poll::Ready(Ok(ending)),
            }
        }
        let is_set_up = self.answered == self.setup.len();
        let has_spoken = self.has_spoken;
        let is_due = |line: &str| is_set_up || (has_spoken && !is_of_a_client(line));
        while let Poll::Ready(delivery) = self.mailbox.poll_take(context, is_due) {
            if self
                .network
                .console
                .topology()
                .service(delivery.from)
                .is_some()
            {
                self.count(&delivery.text)?;
            }
            self.give(delivery.text);
        }
        if self.program.unsent() > MOST_UNREAD_BYTES {
            let limit = MOST_UNREAD_BYTES >> 20;
            let flaw = format!("has left {limit} MiB of its standard input unread, the limit");
            return Poll::Ready(Err(flaw));
        }
        if !is_set_up && self.timer.poll_until(context, self.deadline).is_ready() {
            self.deadline = Instant::NEVER;
            // After time 0 a fault may be the cause, and it is for `recovers` to judge.
            match self.network.console.has_begun() {
                true => self
                    .network
                    .console
                    .remark(format!("it {}", self.silence())),
                false => return Poll::Ready(Err(self.silence())),
            }
        }
        Poll::Pending
    }

    fn give(&self, mut line: String) {
        tracing::debug!(target: LOG_OF_RECEIPTS, "receives {line}");
        line.push('\n');
        self.program.write(line.as_bytes());
    }

    /// The number of the request that sets it up now, and the line that has it.
    fn request(&self) -> (u64, String) {
        let (id, mut body) = (self.answered as u64 + 1, self.setup[self.answered].clone());
        body["msg_id"] = id.into();
        let parties = [Party::Starter, self.network.near_node()];
        (id, self.network.line(parties, &body.to_string()))
    }

    fn ask_next(&mut self) {
        let Network { env, console, .. } = &self.network;
        if self.answered < self.setup.len() {
            (self.has_spoken, self.deadline) = (false, env.now() + SETUP_TIMEOUT);
            return self.give(self.request().1);
        }
        console.set_started();
        if self.network.settings.patterns.is_none() {
            console.guess_role(Role::Peer);
        }
    }

    fn silence(&self) -> Flaw {
        let ((id, line), kind) = (self.request(), kind(&self.setup[self.answered]));
        let [node, starter] =
            [self.network.near_node(), Party::Starter].map(|it| self.network.name(it));
        let body = format!(r#"{{"type":"{kind}_ok","in_reply_to":{id}}}"#);
        format!(
            "did not answer `{kind}` within {} s. It was sent {}, and must write a line such as \
             `{{\"src\":\"{node}\",\"dest\":\"{starter}\",\"body\":{body}}}`. Make sure that it \
             ends the line, and flushes its standard output",
            SETUP_TIMEOUT.as_secs(),
            quoted(&line),
        )
    }

    fn take_log(&self, line: &str) {
        let Network {
            console, settings, ..
        } = &self.network;
        console.print(line);
        if let Some(role) = settings.patterns.as_ref().and_then(|it| it.role_in(line)) {
            console.guess_role(role);
        }
    }

    fn take_output(&mut self, line: &str) -> Result<(), Flaw> {
        if line.len() >= LONGEST_LINE {
            let (limit, line) = (LONGEST_LINE >> 20, quoted(line));
            return Err(format!(
                "wrote a line of {limit} MiB or more, the limit: {line}"
            ));
        } else if line.trim().is_empty() {
            return Ok(());
        }
        let message = Message::read(line)?;
        let parties = self.network.route(&message)?;
        if parties[1] == Party::Starter {
            return self.take_setup_reply(&message);
        }
        if parties[0] == Party::Starter && self.answered < self.setup.len() {
            return Err(
                message.flaw("whose `src` must be its own name. A reply swaps `src` and `dest`")
            );
        }
        self.has_spoken = true;
        self.network.send(parties, message.body)
    }

    fn take_setup_reply(&mut self, message: &Message<'_>) -> Result<(), Flaw> {
        tracing::debug!(target: super::network::LOG_OF_SENDS, "sends {}", message.line);
        // A handler and the library around it may both answer.
        let repeats = |(request, id): (&Value, u64)| Reply::read(message.line, id, request).is_ok();
        if self.setup[..self.answered].iter().zip(1..).any(repeats) {
            return Ok(());
        }
        let Some(request) = self.setup.get(self.answered) else {
            return Err(message.flaw(format_args!(
                "but {} has no request open. A reply's `dest` must be the `src` of its request",
                message.destination
            )));
        };
        if let Reply::Error(error) = Reply::read(message.line, self.request().0, request)? {
            let kind = kind(request);
            return Err(format!(
                "answered `{kind}` with {error}, and not with `{kind}_ok`"
            ));
        }
        self.answered += 1;
        self.ask_next();
        Ok(())
    }

    fn count(&mut self, line: &str) -> Result<(), Flaw> {
        let (now, (start, count)) = (self.network.env.now(), self.burst);
        self.burst = match now - start < Duration::from_secs(1) {
            true => (start, count + 1),
            false => (now, 1),
        };
        let limit = self.network.settings.storm;
        if self.burst.1 <= limit {
            return Ok(());
        }
        Err(format!(
            "got more than {limit} messages from nodes in a second, the limit. The last \
             was {}. The usual cause is that nodes pass on or answer each other's messages for ever",
            quoted(line)
        ))
    }
}

fn is_of_a_client(line: &str) -> bool {
    Message::read(line).is_ok_and(|it| it.source.starts_with('c'))
}
