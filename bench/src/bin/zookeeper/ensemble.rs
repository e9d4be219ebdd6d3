//! Three servers on loopback, ours or Apache's, from the same `zoo.cfg`.

use std::{
    io::{self, Write},
    net::TcpStream,
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use caplab_bench::{Size, cpu_seconds_of, free_ports, megabytes_of};
use caplab_process::Process;
use caplab_servers::{Cluster, Launch, Role};

use crate::{
    Outcome,
    session::{Request, Session},
};

pub(crate) const SERVERS: usize = 3;
/// The heap limit is the one that Apache's start script sets.
const APACHE: [&str; 5] = [
    "java",
    "-Xmx1000m",
    "-cp",
    "/usr/share/java/zookeeper.jar",
    "org.apache.zookeeper.server.quorum.QuorumPeerMain",
];
const PORTS_PER_SERVER: u16 = 10;
const PATIENCE: Duration = Duration::from_secs(120);
const RETRY: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Failure {
    Crash,
    Pause,
}

pub(crate) struct Ensemble {
    processes: Vec<Process>,
    launches: Vec<Launch>,
    pub(crate) addresses: Vec<String>,
}

impl Ensemble {
    /// Starts `caplabd`, or without one Apache's server.
    pub(crate) fn start(directory: &Path, caplabd: Option<&Path>) -> Outcome<Self> {
        let base = free_ports(SERVERS as u16 * PORTS_PER_SERVER)?;
        let cluster = Cluster::open(directory, SERVERS as u16, Some(base))?;
        let mut launches = Vec::new();
        for host in cluster.hosts() {
            let program = caplabd.unwrap_or(Path::new(APACHE[0]));
            let mut launch = cluster.prepare(Role::Coordinator, host, program)?;
            if caplabd.is_none() {
                let before_config = ..launch.command.len() - 1;
                launch
                    .command
                    .splice(before_config, APACHE.map(String::from));
            }
            launches.push(launch);
        }
        let ensemble = Self {
            processes: launches
                .iter()
                .map(Launch::start)
                .collect::<Result<_, _>>()?,
            addresses: launches
                .iter()
                .map(|it| it.listen["client"].to_string())
                .collect(),
            launches,
        };
        ensemble.leader()?;
        Ok(ensemble)
    }

    /// Waits until one server leads and the others follow.
    pub(crate) fn leader(&self) -> Outcome<usize> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            let reports: Vec<_> = self
                .addresses
                .iter()
                .map(|it| srvr(it).unwrap_or_default())
                .collect();
            let followers = reports.iter().filter(|it| it.contains("Mode: follower"));
            let leader = reports.iter().position(|it| it.contains("Mode: leader"));
            if let Some(leader) = leader.filter(|_| followers.count() == SERVERS - 1) {
                return Ok(leader);
            }
            sleep(Duration::from_millis(100));
        }
        Err(format!("no leader: {}", self.processes[0].last_words()).into())
    }

    /// The time from the leader's failure until a follower has acknowledged a new session's write.
    pub(crate) fn fail_over(&mut self, failure: Failure) -> Outcome<Duration> {
        let leader = self.leader()?;
        let survivor = &self.addresses[(leader + 1) % SERVERS];
        let write = || -> io::Result<Session> {
            let mut session = Session::open(survivor)?;
            session.call(Request::set("/", b""))?;
            Ok(session)
        };
        // Followers count silence from the leader's last message, so let that be a recent one.
        write()?.close()?;
        let (start, old) = (Instant::now(), self.processes.remove(leader));
        let paused = (failure == Failure::Pause).then_some(old);
        paused.iter().for_each(Process::pause);
        let session = loop {
            match write() {
                Ok(session) => break session,
                Err(error) if start.elapsed() > PATIENCE => return Err(error.into()),
                Err(_) => sleep(RETRY),
            }
        };
        let time = start.elapsed();
        session.close()?;
        drop(paused);
        self.processes
            .insert(leader, self.launches[leader].start()?);
        self.leader()?;
        Ok(time)
    }

    /// The sum of a size over the servers, in megabytes.
    pub(crate) fn megabytes(&self, size: Size) -> Outcome<f64> {
        self.total(|process| megabytes_of(process, size))
    }

    /// The CPU time that the servers have taken, in seconds.
    pub(crate) fn cpu_seconds(&self) -> Outcome<f64> {
        self.total(cpu_seconds_of)
    }

    fn total(&self, measure: impl Fn(u32) -> io::Result<f64>) -> Outcome<f64> {
        self.processes.iter().map(|it| Ok(measure(it.id())?)).sum()
    }
}

fn srvr(address: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    stream.write_all(b"srvr")?;
    io::read_to_string(stream)
}
