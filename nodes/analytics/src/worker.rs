//! A member of the consumer group: it reads its partitions, and stores dead letters and counts.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    pin::pin,
    time::Duration,
};

use caplab_env::{Env, Instant, Role};
use caplab_kafka::client::{
    Client, Consumer, ConsumerOptions, Event, Fetched, Options, Outgoing, Producer,
    ProducerOptions, SendError,
};
use futures::future::{Either, LocalBoxFuture, select};

use crate::{
    Config, Error,
    batch::{Batch, DeadLetter},
    instruments::{self, CUT_OFF, DUPLICATE, FENCED, STALE_CLAIM},
    results::{Halt, Partition, Results},
};

/// How long after counting it tells the group its offsets, and logs what was amiss.
const REPORT_DELAY: Duration = Duration::from_secs(5);
/// The pause before another try at a partition that it could not claim or had to give up.
const RETRY: Duration = Duration::from_millis(500);
/// How often it asks whether the topic has gained partitions.
const GROWTH_CHECK: Duration = Duration::from_secs(10);
/// How long a worker that stops has to leave the group.
const FAREWELL: Duration = Duration::from_millis(200);
/// A dead letter must fit its topic even with its headers.
const LONGEST_DEAD_LINE: usize = 512 << 10;
const LONGEST_DEAD_KEY: usize = 64 << 10;

/// Runs a worker until its process is [asked to stop](Env::terminated), or it meets something that
/// no retry can cure.
pub async fn run(env: Env, config: Config) -> Result<(), Error> {
    let stop = env.terminated().map_err(Error::Signal)?;
    run_until(env, config, stop).await
}

/// Runs a worker until `stop` ends, and then leaves the group, so that others take over at once.
pub fn run_until(
    env: Env,
    config: Config,
    stop: LocalBoxFuture<'_, ()>,
) -> LocalBoxFuture<'_, Result<(), Error>> {
    Box::pin(drive(env, config, stop))
}

async fn drive(env: Env, config: Config, stop: LocalBoxFuture<'_, ()>) -> Result<(), Error> {
    if let Some((setting, demand)) = config.flaw() {
        return Err(Error::Config(setting, demand));
    }
    env.instruments().state(|| instruments::Report::Starts);
    let work = Box::pin(persevere(&env, &config));
    match select(pin!(stop), work).await {
        Either::Left(((), work)) => drop(work),
        Either::Right((error, _)) => return Err(error),
    }
    env.sleep(FAREWELL).await;
    Ok(())
}

/// A worker that is cut off leaves the group, and joins again once it can store its counts.
async fn persevere(env: &Env, config: &Config) -> Error {
    loop {
        match work_until_grown(env, config).await {
            Ok(()) => tracing::info!("joining the group again, since the topic has new partitions"),
            Err(Halt::Fatal(error)) => return error,
            Err(halt @ Halt::CutOff(_)) => {
                tracing::warn!("staying out of the group, since {halt}");
                env.instruments().probe(&CUT_OFF);
            }
        }
    }
}

/// Ends when the topic gains partitions, which nobody reads until the group rebalances.
async fn work_until_grown(env: &Env, config: &Config) -> Result<(), Halt> {
    let client = Client::new(env, Options::new(config.stream.clone()));
    let partitions = await_topic(env, &client, &config.topic).await?;
    let worker = Worker::start(env, &client, config.clone()).await?;
    let growth = async {
        loop {
            env.sleep(GROWTH_CHECK).await;
            let now = client.partitions(&config.topic).await;
            if now.is_ok_and(|it| it > partitions) {
                return;
            }
        }
    };
    match select(pin!(worker.work()), pin!(growth)).await {
        Either::Left((Err(halt), _)) => Err(halt),
        Either::Right(_) => Ok(()),
    }
}

/// Gives how many partitions `topic` has, once it exists.
async fn await_topic(env: &Env, client: &Client, topic: &str) -> Result<i32, Error> {
    loop {
        match env
            .timeout(2 * REPORT_DELAY, client.partitions(topic))
            .await
        {
            Ok(outcome) => return outcome.map_err(|error| Error::Topic(topic.to_owned(), error)),
            Err(_) => tracing::warn!("waiting for the stream to have the topic `{topic}`"),
        }
    }
}

/// What has happened since the last report.
#[derive(Default)]
struct Report {
    due: Option<Instant>,
    late: u64,
    dead: usize,
}

struct Worker {
    env: Env,
    config: Config,
    consumer: Consumer,
    dead_letters: Producer,
    results: Results,
    /// The assigned partitions that it has claimed.
    partitions: BTreeMap<i32, Partition>,
    /// Those of them with more to read.
    behind: BTreeSet<i32>,
    report: Report,
}

impl Worker {
    async fn start(env: &Env, client: &Client, config: Config) -> Result<Self, Halt> {
        let topic = &config.dead_letter_topic;
        await_topic(env, client, topic).await?;
        let producer = Producer::open(client, topic, ProducerOptions::default()).await;
        let dead_letters = producer.map_err(|error| Error::Topic(topic.clone(), error))?;
        let results = Results::open(env, &config).await?;
        let mut options = ConsumerOptions::new(&config.name, &config.topic);
        options.session_timeout = config.session_timeout;
        env.instruments().role(Role::Peer, 0);
        Ok(Self {
            env: env.clone(),
            consumer: Consumer::join(client, options),
            config,
            dead_letters,
            results,
            partitions: BTreeMap::new(),
            behind: BTreeSet::new(),
            report: Report::default(),
        })
    }

    async fn work(mut self) -> Result<Infallible, Halt> {
        let mut timer = self.env.timer();
        loop {
            let due = timer.until(self.report.due.unwrap_or(Instant::NEVER));
            let event = match select(pin!(due), pin!(self.consumer.poll())).await {
                Either::Left(_) => None,
                Either::Right((event, _)) => Some(event),
            };
            match event {
                None => self.report().await,
                Some(Event::Assigned(assigned)) => {
                    for (number, _) in assigned.partitions {
                        self.claim(number).await?;
                    }
                }
                Some(Event::Records(fetched)) => self.receive(&fetched).await?,
                Some(Event::Revoked) => {
                    self.partitions.clear();
                    self.behind.clear();
                }
                Some(Event::Failed(error)) => tracing::warn!("cannot read the stream: {error}"),
            }
        }
    }

    /// Tries to make a partition its own. Either way, its next records are the first uncounted.
    async fn claim(&mut self, number: i32) -> Result<(), Halt> {
        let mut partition = self.results.read(number).await?;
        let offset = partition.progress.offset;
        self.consumer.seek(number, offset);
        // This worker may have slept since it was given the partition. If a successor wrote before
        // the read above, the group refuses this commit; if it writes later, the claim fails.
        let is_assigned = self.consumer.commit(&[(number, offset)]).await.is_ok();
        if is_assigned && self.results.claim(&mut partition).await? {
            tracing::info!("counting partition {number} from offset {offset}");
            self.partitions.insert(number, partition);
        } else {
            self.env.instruments().probe(&STALE_CLAIM);
        }
        Ok(())
    }

    async fn receive(&mut self, fetched: &Fetched) -> Result<(), Halt> {
        let number = fetched.partition;
        self.behind.remove(&number);
        if let Some(mut partition) = self.partitions.remove(&number)
            && self.count(fetched, &mut partition).await?
        {
            self.partitions.insert(number, partition);
            if fetched.next_offset < fetched.high_watermark {
                self.behind.insert(number);
            } else if self.behind.is_empty() {
                self.env.sleep(self.config.linger).await;
            }
            return Ok(());
        }
        self.env.sleep(RETRY).await;
        self.claim(number).await
    }

    /// Gives false if not all of `fetched` was stored. `partition` is then of no further use.
    async fn count(&mut self, fetched: &Fetched, partition: &mut Partition) -> Result<bool, Halt> {
        let Fetched {
            offset,
            next_offset,
            ..
        } = *fetched;
        let (number, expected) = (partition.number, partition.progress.offset);
        if offset != expected {
            tracing::warn!("partition {number} has no offset {expected}; going on from {offset}");
        }
        if offset < expected {
            partition.progress.replay(fetched.high_watermark);
        }
        if let Some(cause) = &fetched.unreadable {
            let batch = Batch::unreadable(offset, next_offset, cause, &mut partition.progress);
            return self.store(&batch, partition).await;
        }
        let mut records = fetched.records().peekable();
        while records.peek().is_some() {
            let now = self.env.wall_clock();
            let batch = Batch::read(&mut records, &mut partition.progress, &self.config, now);
            if !self.store(&batch, partition).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn store(&mut self, batch: &Batch<'_>, partition: &mut Partition) -> Result<bool, Halt> {
        let number = partition.number;
        if let Err(error) = self.bury(&batch.dead_letters, number).await {
            tracing::warn!("cannot store dead letters, and will try again: {error}");
            return Ok(false);
        }
        if !self.results.add(partition, &batch.counts).await? {
            tracing::warn!("fenced: another worker has taken partition {number}");
            self.env.instruments().probe(&FENCED);
            return Ok(false);
        }
        if batch.counts.duplicates > 0 {
            self.env.instruments().probe(&DUPLICATE);
        }
        self.report.due.get_or_insert(self.env.now() + REPORT_DELAY);
        self.report.late += batch.counts.late();
        self.report.dead += batch.dead_letters.len();
        Ok(true)
    }

    async fn bury(&self, letters: &[DeadLetter<'_>], partition: i32) -> Result<(), SendError> {
        let mut deliveries = Vec::with_capacity(letters.len());
        for DeadLetter {
            offset,
            key,
            line,
            rejection,
        } in letters
        {
            let source = format!("{}/{partition}/{offset}", self.config.topic);
            let headers = [
                ("reason", rejection.reason.as_bytes()),
                ("detail", rejection.detail.as_bytes()),
                ("source", source.as_bytes()),
            ];
            let mut letter = Outgoing::new(&line[..line.len().min(LONGEST_DEAD_LINE)]);
            letter.key = key.map(|key| &key[..key.len().min(LONGEST_DEAD_KEY)]);
            letter.headers = &headers;
            deliveries.push((*offset, self.dead_letters.send(letter).await));
        }
        for (offset, delivery) in deliveries {
            let report = || instruments::Report::Buried { partition, offset };
            (delivery.await).inspect(|_| self.env.instruments().state(report))?;
        }
        Ok(())
    }

    async fn report(&mut self) {
        let Report { late, dead, .. } = std::mem::take(&mut self.report);
        if late > 0 || dead > 0 {
            tracing::warn!("since the last report: {late} late events, {dead} dead letters");
        }
        // Only for tools that show a group's lag: workers go by the positions in the results.
        let offsets = self.partitions.values();
        let offsets: Vec<_> = offsets.map(|it| (it.number, it.progress.offset)).collect();
        if !offsets.is_empty()
            && let Err(error) = self.consumer.commit(&offsets).await
        {
            tracing::debug!("could not tell the group its offsets: {error}");
        }
    }
}
