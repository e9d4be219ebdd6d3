//! The `[client]` program, which carries one request at a time to the servers.

use std::{fmt::Display, time::Duration};

use caplab_core::Seat;
use caplab_guest::{Command, Ending, Event, Guest, Output};
use futures::{
    StreamExt,
    future::{Either, select},
};
use humantime::format_duration;
use serde_json::{Value, json};

use crate::{
    command,
    maelstrom::{Jobs, Reply, envelope, quoted},
};

/// How long a program may take to answer `init`. It may connect first, and a fault may hold that up.
const INIT_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after an `init` that failed. Each start costs real time.
const INIT_PAUSE: Duration = Duration::from_secs(2);

/// What is wrong with the program, in a clause that has it as its subject.
type Flaw = String;

/// Does the `jobs` of `seat` until the run ends.
pub(crate) async fn carry(seat: Seat, command: Command, mut jobs: Jobs) {
    if let Err(flaw) = work(&seat, &command, &mut jobs).await {
        seat.console.refuse(flaw);
    }
}

async fn work(seat: &Seat, command: &Command, jobs: &mut Jobs) -> Result<(), Flaw> {
    let mut running: Option<Process> = None;
    loop {
        let job = match &mut running {
            None => jobs.next().await,
            Some(process) => match select(jobs.next(), Box::pin(process.line())).await {
                Either::Left((job, _)) => job,
                Either::Right((line, _)) => return Err(unasked(&line?)),
            },
        };
        let Some(job) = job else { return Ok(()) };
        if running.is_none() && job.is_wanted() {
            running = Process::start(seat, command).await?;
            if running.is_none() {
                seat.env.sleep(INIT_PAUSE).await;
            }
        }
        let Some(process) = running.as_mut().filter(|_| job.is_wanted()) else {
            continue;
        };
        let (body, sent) = job.send();
        let patience = sent.patience();
        match process.ask(&body, patience).await? {
            Some(reply) => sent.answer(reply, None)?,
            None => {
                seat.console.remark(unanswered(&body, patience));
                running = None;
                sent.give_up();
            }
        }
    }
}

fn unasked(line: &str) -> Flaw {
    format!(
        "wrote {} to its standard output with no request open; a log belongs on standard error",
        quoted(line)
    )
}

fn unanswered(request: impl Display, patience: Duration) -> String {
    let patience = format_duration(patience);
    format!("kills it, since it has not answered {request} in {patience}")
}

/// One life of the program. Dropping it kills the program.
struct Process<'a> {
    seat: &'a Seat,
    guest: Guest,
    last_id: u64,
}

impl<'a> Process<'a> {
    /// `None` if it does not get ready, which may be the servers' doing.
    async fn start(seat: &'a Seat, command: &Command) -> Result<Option<Self>, Flaw> {
        let Seat { env, console, .. } = seat;
        console.mark_start();
        let mut process = Self {
            seat,
            guest: Guest::start(env, command),
            last_id: 0,
        };
        let hosts = Vec::from_iter((1..=seat.site.hosts()).map(|it| format!("host-{it}")));
        let init = json!({"type": "init", "node_id": console.name(), "node_ids": hosts});
        let patience = INIT_TIMEOUT.max(seat.timeout);
        match process.ask(&init, patience).await? {
            Some(Reply::Ok(_)) => return Ok(Some(process)),
            Some(Reply::Error(error)) => {
                console.remark(format!("kills it, since it answered `init` with {error}"));
            }
            None => {
                let remark = unanswered("`init`", patience);
                console.remark(remark + "; does it flush its standard output?");
            }
        }
        Ok(None)
    }

    /// `None` if no reply comes within `patience`.
    async fn ask(&mut self, body: &Value, patience: Duration) -> Result<Option<Reply>, Flaw> {
        let Seat { env, console, .. } = self.seat;
        self.last_id += 1;
        let message = envelope("caplab", &console.name(), self.last_id, body);
        self.guest.write(message.as_bytes());
        match env.timeout(patience, self.line()).await {
            Ok(line) => Reply::read(&line?, self.last_id, body).map(Some),
            Err(_) => Ok(None),
        }
    }

    /// The next line of its standard output. Cancelling this loses nothing.
    async fn line(&mut self) -> Result<String, Flaw> {
        loop {
            match self.guest.event().await {
                Event::Line(Output::Standard, line) if !line.trim().is_empty() => return Ok(line),
                Event::Line(Output::Error, line) => self.seat.console.print(&line),
                Event::Line(..) | Event::Report(_) | Event::Remark(_) | Event::Listening(_) => {}
                Event::Ended(Ending::Refused(refusal)) => return Err(refusal.to_string()),
                Event::Ended(Ending::Stopped) => return Err("was stopped".to_owned()),
                Event::Ended(Ending::Died(status) | Ending::DiskFault(status)) => {
                    let advice = match command::is_missing(status) {
                        true => "",
                        false => {
                            "; a client must keep running, and answer a failure with an `error`"
                        }
                    };
                    return Err(command::ending(status) + advice);
                }
            }
        }
    }
}
