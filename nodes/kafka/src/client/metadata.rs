//! Finding out which broker leads a partition.
//!
//! Any broker answers, and one that is cut off answers with what it knew before. So each question
//! goes to the next broker in turn, but for those that failed to answer a moment ago.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    time::Duration,
};

use caplab_env::{Address, Instant};
use kafka_protocol::{
    ResponseError,
    messages::{
        BrokerId, MetadataRequest, MetadataResponse, TopicName,
        metadata_request::MetadataRequestTopic,
    },
};

use super::{
    Client, Error,
    connection::{Connection, Spoken},
};
use crate::wire::{check, text};

/// How long a broker that did not answer is passed over.
const SHUNNED: Duration = Duration::from_secs(5);
/// An answer this young is shared, even with one who asks because a leader has failed.
const YOUNG: Duration = Duration::from_millis(40);

/// The leader of each partition of a topic, where it has one.
type Leaders = Rc<[Option<Address>]>;

pub(super) struct Directory {
    /// The next to be asked comes first.
    brokers: VecDeque<Informant>,
    topics: BTreeMap<String, (Instant, Result<Leaders, Error>)>,
}

struct Informant {
    address: Address,
    connection: Option<Connection>,
    shunned_until: Instant,
}

impl Directory {
    pub(super) fn new(bootstrap: &[Address]) -> Self {
        let mut directory = Self {
            brokers: VecDeque::new(),
            topics: BTreeMap::new(),
        };
        bootstrap.iter().for_each(|it| directory.learn(it));
        directory
    }

    fn learn(&mut self, address: &Address) {
        if self.brokers.iter().all(|it| it.address != *address) {
            self.brokers.push_back(Informant {
                address: address.clone(),
                connection: None,
                shunned_until: Instant::ZERO,
            });
        }
    }

    async fn ask<R: Spoken>(&mut self, client: &Client, request: &R) -> Result<R::Response, Error> {
        let now = client.env.now();
        let next = (0..self.brokers.len())
            .min_by_key(|&it| self.brokers[it].shunned_until.max(now))
            .ok_or_else(|| Error::NotSent("no broker is known".to_owned()))?;
        self.brokers.rotate_left(next + 1);
        let broker = self.brokers.back_mut().expect("one was chosen");
        broker.shunned_until = now + SHUNNED;
        let kept = broker.connection.take_if(Connection::is_open);
        broker.connection = None;
        let mut connection = match kept {
            Some(connection) => connection,
            None => Connection::open(client, &broker.address).await?,
        };
        let call = connection.call(request, Duration::ZERO);
        let response = (client
            .env
            .timeout(client.options.connect_timeout, call)
            .await)
            .map_err(|late| Error::Unanswered(format!("{}: {late}", broker.address)))??;
        (broker.connection, broker.shunned_until) = (Some(connection), Instant::ZERO);
        Ok(response)
    }

    async fn leaders(&mut self, client: &Client, topic: &str) -> Result<Leaders, Error> {
        let wanted = MetadataRequestTopic::default().with_name(Some(text(topic)));
        let request = MetadataRequest::default().with_topics(Some(vec![wanted]));
        let response = self.ask(client, &request).await?;
        for broker in &response.brokers {
            self.learn(&address(&broker.host, broker.port));
        }
        let topic = (response.topics.first()).ok_or(ResponseError::UnknownTopicOrPartition)?;
        check(topic.error_code)?;
        let mut leaders = vec![None; topic.partitions.len()];
        for partition in &topic.partitions {
            if let Some(leader) = leaders.get_mut(partition.partition_index as usize) {
                *leader = address_of(&response, partition.leader_id);
            }
        }
        if leaders.is_empty() {
            return Err(ResponseError::LeaderNotAvailable.into());
        }
        Ok(leaders.into())
    }
}

pub(super) fn address(host: &str, port: i32) -> Address {
    Address::new(host, port as u16)
}

fn address_of(response: &MetadataResponse, id: BrokerId) -> Option<Address> {
    let broker = response.brokers.iter().find(|it| it.node_id == id)?;
    Some(address(&broker.host, broker.port))
}

impl Client {
    /// Asks the next broker a question that any can answer.
    pub(super) async fn ask_any<R: Spoken>(&self, request: &R) -> Result<R::Response, Error> {
        self.directory.lock().await.ask(self, request).await
    }

    /// The leaders of `topic`, by an answer that came after `since`.
    pub(super) async fn look_up(&self, topic: &str, since: Instant) -> Result<Leaders, Error> {
        let mut directory = self.directory.lock().await;
        if let Some((time, known)) = directory.topics.get(topic)
            && *time + YOUNG >= since
        {
            return known.clone();
        }
        let leaders = directory.leaders(self, topic).await;
        let entry = (self.env.now(), leaders.clone());
        directory.topics.insert(topic.to_owned(), entry);
        leaders
    }
}

/// The way to one partition's leader, whoever that is.
pub(super) struct Route {
    pub(super) client: Client,
    pub(super) topic: TopicName,
    pub(super) partition: i32,
    idle: Option<Connection>,
    /// When it last found the leader.
    found: Instant,
}

impl Route {
    pub(super) fn new(client: &Client, topic: &str, partition: i32) -> Self {
        Self {
            client: client.clone(),
            topic: text(topic),
            partition,
            idle: None,
            found: Instant::ZERO,
        }
    }

    /// A connection to the leader. Unless it is given back, the next call looks the leader up.
    pub(super) async fn take(&mut self) -> Result<Connection, Error> {
        if let Some(mut connection) = self.idle.take()
            && connection.is_open()
        {
            return Ok(connection);
        }
        // Boxed, since this rare path would make the future of every request several times larger.
        Box::pin(async { Connection::open(&self.client.clone(), &self.find().await?).await }).await
    }

    pub(super) fn give_back(&mut self, connection: Connection) {
        self.idle = Some(connection);
    }

    /// Lets go of the connection if, after `age`, another broker is said to lead. A deposed
    /// leader that is cut off from the others does not know it, and reports no error.
    pub(super) async fn confirm_every(&mut self, age: Duration) {
        if self.found + age <= self.client.env.now()
            && let Ok(leader) = Box::pin(self.find()).await
        {
            self.idle.take_if(|it| *it.address() != leader);
        }
    }

    async fn find(&mut self) -> Result<Address, Error> {
        self.found = self.client.env.now();
        let leaders = self.client.look_up(&self.topic, self.found).await?;
        let leader = leaders.get(self.partition as usize).cloned();
        Ok(leader
            .ok_or(ResponseError::UnknownTopicOrPartition)?
            .ok_or(ResponseError::LeaderNotAvailable)?)
    }
}
