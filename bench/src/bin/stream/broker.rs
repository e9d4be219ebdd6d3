//! One broker and its coordinator, on loopback.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use caplab_bench::{free_ports, peak_megabytes_of};
use caplab_env::{Address, real};
use caplab_kafka::client::{Client, Error, Options, Position, Reader};
use caplab_process::Process;
use caplab_servers::{Cluster, Launch, Role};

use crate::Outcome;

pub(crate) const TOPIC: &str = "bench";
const PATIENCE: Duration = Duration::from_secs(300);
/// Kafka's default. caplab's is to sync each batch.
const NO_SYNCS: &str = "log.flush.interval.messages=9223372036854775807\n";

pub(crate) struct Broker {
    launch: Launch,
    process: Option<Process>,
    _coordinator: Process,
}

#[derive(Default)]
pub(crate) struct Read {
    /// Seconds until the partition had a leader, and for the reading after that.
    pub(crate) waited: f64,
    pub(crate) seconds: f64,
    pub(crate) records: usize,
    pub(crate) bytes: usize,
}

impl Broker {
    /// Starts both, and waits until the topic has a leader.
    pub(crate) fn start(directory: &Path, caplabd: &Path, syncs: bool) -> Outcome<Self> {
        let cluster = Cluster::open(directory, 1, Some(free_ports(10)?))?;
        let coordinator = cluster.prepare(Role::Coordinator, 1, caplabd)?.start()?;
        let launch = cluster.prepare(Role::Stream, 1, caplabd)?;
        let config = launch.command.last().ok_or("the command names no file")?;
        if !syncs {
            fs::write(config, fs::read_to_string(config)? + NO_SYNCS)?;
        }
        let broker = Self {
            process: Some(launch.start()?),
            launch,
            _coordinator: coordinator,
        };
        broker.read_all()?;
        Ok(broker)
    }

    pub(crate) fn address(&self) -> &Address {
        &self.launch.listen["client"]
    }

    pub(crate) fn restart(&mut self) -> Outcome<()> {
        self.process = None;
        self.process = Some(self.launch.start()?);
        Ok(())
    }

    pub(crate) fn peak_megabytes(&self) -> Outcome<f64> {
        let process = self.process.as_ref().ok_or("the broker is down")?;
        Ok(peak_megabytes_of(process.id())?)
    }

    /// Fetches every record, and checks each batch's CRC.
    pub(crate) fn read_all(&self) -> Outcome<Read> {
        let read = real::run(async |env| {
            let client = Client::new(&env, Options::new(vec![self.address().clone()]));
            env.timeout(PATIENCE, read_all(&client)).await
        });
        Ok(read???)
    }
}

async fn read_all(client: &Client) -> Result<Read, Error> {
    let (mut reader, start) = (Reader::new(client, TOPIC, 0), Instant::now());
    let end = client
        .retry(async || reader.offset(Position::Latest).await)
        .await?;
    let (mut read, mut offset) = (Read::default(), 0);
    read.waited = start.elapsed().as_secs_f64();
    while offset < end {
        let fetched = reader.fetch(offset, Duration::ZERO).await?;
        for record in fetched.records() {
            read.records += 1;
            read.bytes += record.value.map_or(0, <[u8]>::len);
        }
        offset = fetched.next_offset;
    }
    read.seconds = start.elapsed().as_secs_f64() - read.waited;
    Ok(read)
}
