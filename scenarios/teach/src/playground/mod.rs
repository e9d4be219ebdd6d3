//! A page on loopback that changes a scenario and shows what the simulator makes of it.
//!
//! Each run is a process of its own, which ends itself at the time limit, so no setting can hang
//! or exhaust the server. A request names a scenario that was read at the start, or carries the
//! text of one. None names a file, and none can add or change a command.

mod experiment;
mod faults;
mod http;
mod programs;

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, TcpListener},
    process::{Command, Stdio},
    sync::{Mutex, mpsc},
    thread,
    time::Duration,
};

use caplab_core::{Catalog, Report, Scenario};
use caplab_faults::Kind;
use hyper::StatusCode;
use serde_json::{Value, json};

use self::{
    experiment::Experiment,
    http::{Request, Response},
};
use crate::Error;

/// How many connections are served at once. A browser opens up to six, and leaves some idle.
const THREADS: usize = 16;
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// The same on every machine, so that the address of an experiment works for someone else.
const USUAL_PORT: u16 = 7227;
/// The most bytes of a file that go into an address, and so into a request beside its faults.
const LARGEST_FILE: usize = 128 << 10;

/// A playground that listens, and does not answer yet.
pub struct Playground {
    listener: TcpListener,
    port: u16,
    scenarios: Vec<Scenario>,
    page: String,
    /// One for each run that may go on at once: the two sides of a comparison.
    turns: [Mutex<()>; 2],
}

impl Playground {
    /// Offers `first` and the scenarios of `catalog` on `port` of loopback. Without one, it takes
    /// its usual port, or any other if that is in use.
    pub fn bind(catalog: &Catalog, first: Scenario, port: Option<u16>) -> Result<Self, Error> {
        experiment::check_limits(&first)?;
        let others = catalog.scenarios().filter(|it| *it != first.name());
        let mut scenarios = others
            .map(|it| catalog.named(it))
            .collect::<Result<Vec<_>, _>>()?;
        // Another playground lacks the user's own file, so the address carries its text.
        let is_built_in = (catalog.named(first.name())).is_ok_and(|it| it.text() == first.text());
        let is_carried = !is_built_in
            && first.text().len() <= LARGEST_FILE
            && first.files().is_none()
            && first
                .text()
                .parse()
                .is_ok_and(|it| programs::refuse_file(&it, &[]).is_ok());
        let opening = json!({"scenario": first.name(), "file": is_carried.then(|| first.text())});
        scenarios.push(first);
        scenarios.sort_by(|a, b| a.name().cmp(b.name()));
        let listen = |port| {
            TcpListener::bind((Ipv4Addr::LOCALHOST, port))
                .map_err(|cause| format!("cannot listen on port {port}: {cause}"))
        };
        let listener = port.map_or_else(|| listen(USUAL_PORT).or_else(|_| listen(0)), listen)?;
        let page = Report::custom(
            "caplab playground",
            "The playground needs JavaScript.",
            json!({
                "opening": opening,
                "scenarios": Vec::from_iter(scenarios.iter().map(Scenario::name)),
                "instantKinds": Vec::from_iter(Kind::ALL.iter().filter(|it| it.is_instant())),
                "largestFile": LARGEST_FILE,
            }),
            &[
                include_str!("../../web/address.js"),
                include_str!("../../web/fault-table.js"),
                include_str!("../../web/bench.js"),
                include_str!("../../web/panels.js"),
                include_str!("../../web/breaker.js"),
                include_str!("../../web/fault-editor.js"),
                include_str!("../../web/settings.js"),
                include_str!("../../web/results.js"),
                include_str!("../../web/play.js"),
            ],
            include_str!("../../web/play.css"),
        );
        Ok(Self {
            port: listener.local_addr()?.port(),
            listener,
            scenarios,
            page: page.html(),
            turns: Default::default(),
        })
    }

    /// Where a browser finds it.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/", self.port)
    }

    /// Serves until the process ends. `worker` gives a command that calls [`Playground::work`].
    pub fn serve(&self, worker: impl Fn() -> Command + Sync) {
        thread::scope(|scope| {
            for number in 0..THREADS {
                let worker = &worker;
                scope.spawn(move || {
                    for stream in self.listener.incoming().flatten() {
                        // A browser that went away needs no answer.
                        let _ = http::exchange(stream, |it| self.answer(&it, number, worker));
                    }
                });
            }
        });
    }

    /// Does the one run that standard input describes, and writes the answer to standard output.
    /// The process must then exit, since a run that passed the time limit is still going.
    pub fn work(catalog: Catalog) -> Result<(), Error> {
        let mut job = Vec::new();
        io::stdin().read_to_end(&mut job)?;
        let (text, files, experiment): (String, Option<String>, Experiment) =
            serde_json::from_slice(&job)?;
        let answer = within(TIME_LIMIT, move || experiment.run(&text, files, catalog));
        let answer = answer.unwrap_or_else(|cause| json!({"error": cause.to_string()}));
        Ok(io::stdout().write_all(answer.to_string().as_bytes())?)
    }

    fn answer(&self, request: &Request, thread: usize, worker: &dyn Fn() -> Command) -> Response {
        let header = |name| {
            let value = request.headers().get(name)?;
            Some(String::from_utf8_lossy(value.as_bytes()).to_lowercase())
        };
        // Another site could reach this port under a name of its own, or post to it from a page.
        let Some(host) = header("host").filter(|it| self.is_own(it)) else {
            return http::refusal(
                StatusCode::FORBIDDEN,
                &format!("open the playground as {}", self.url()),
            );
        };
        let is_trusted = match header("origin") {
            Some(origin) => origin.strip_prefix("http://") == Some(&host),
            None => request.method() == "GET",
        };
        match (request.method().as_str(), request.uri().path()) {
            _ if !is_trusted => http::refusal(
                StatusCode::FORBIDDEN,
                "the Origin is not the playground's own page",
            ),
            ("GET", "/") => http::page(self.page.clone()),
            ("POST", "/run") => match self.job(request.body()) {
                Err(cause) => http::refusal(StatusCode::BAD_REQUEST, &cause.to_string()),
                Ok(job) => {
                    let free = self.turns.iter().find_map(|it| it.try_lock().ok());
                    let _turn = free.or_else(|| self.turns[thread % self.turns.len()].lock().ok());
                    let failure = |cause| {
                        http::refusal(
                            StatusCode::INTERNAL_SERVER_ERROR,
                            &format!("the run failed: {cause}"),
                        )
                    };
                    delegate(worker(), &job).map_or_else(failure, http::json)
                }
            },
            _ => http::refusal(
                StatusCode::NOT_FOUND,
                "the playground has GET / and POST /run",
            ),
        }
    }

    fn is_own(&self, host: &str) -> bool {
        let (name, port) = host.split_once(':').unwrap_or((host, "80"));
        matches!(name, "127.0.0.1" | "localhost") && port == self.port.to_string()
    }

    fn job(&self, body: &[u8]) -> Result<Vec<u8>, Error> {
        let experiment: Experiment = serde_json::from_slice(body)?;
        let (text, files) = experiment.base(&self.scenarios)?;
        Ok(serde_json::to_vec(&(text, files, experiment))?)
    }
}

fn delegate(mut worker: Command, job: &[u8]) -> Result<Vec<u8>, Error> {
    let mut child = worker
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let written = child.stdin.take().map(|mut input| input.write_all(job));
    let output = child.wait_with_output()?;
    if !output.status.success() {
        return Err(output.status.to_string().into());
    }
    written.transpose()?;
    Ok(output.stdout)
}

fn within(
    limit: Duration,
    work: impl FnOnce() -> Result<Value, Error> + Send + 'static,
) -> Result<Value, Error> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(work()));
    receiver.recv_timeout(limit).map_err(|cause| match cause {
        mpsc::RecvTimeoutError::Timeout => {
            format!("the playground gives a run {limit:?} at most; `caplab run` has no limit")
        }
        mpsc::RecvTimeoutError::Disconnected => {
            "the simulator panicked; the terminal says why".to_owned()
        }
    })?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_never_ends_is_given_up() {
        let (_never_sent, endless) = mpsc::channel();
        let outcome = within(Duration::from_millis(1), move || Ok(endless.recv()?));
        assert!(outcome.unwrap_err().to_string().contains("1ms at most"));
    }
}
