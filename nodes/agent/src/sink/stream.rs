//! A topic of the stream, with `acks=all`. [`identity`](crate::identity) describes the records.

use std::{io, time::Duration};

use caplab_env::{Address, Env};
use caplab_kafka::client::{Client, Options, Outgoing, Producer, ProducerOptions};
use futures::future::LocalBoxFuture;

use crate::{Batch, Flaw, Flow, Sink};

pub(super) struct Topic {
    env: Env,
    client: Client,
    name: String,
    timeout: Duration,
    producer: Option<Producer>,
}

impl Topic {
    pub(super) fn new(env: &Env, brokers: &[Address], name: &str, flow: &Flow) -> Self {
        Self {
            env: env.clone(),
            client: Client::new(env, Options::new(brokers.to_vec())),
            name: name.to_owned(),
            timeout: flow.timeout,
            producer: None,
        }
    }

    async fn open(&self) -> io::Result<Producer> {
        let options = ProducerOptions {
            delivery_timeout: self.timeout,
            ..ProducerOptions::default()
        };
        let opening = Producer::open(&self.client, &self.name, options);
        match self.env.timeout(self.timeout, opening).await {
            Ok(outcome) => outcome.map_err(io::Error::other),
            Err(_) => Err(io::Error::other(format!(
                "no broker serves the topic {}",
                self.name
            ))),
        }
    }

    async fn produce(&mut self, batches: &[Batch]) -> io::Result<()> {
        let producer = match self.producer.take() {
            Some(producer) => producer,
            None => self.open().await?,
        };
        let (mut key, mut deliveries) = (Vec::new(), Vec::new());
        for event in batches.iter().flat_map(Batch::events) {
            key.clear();
            event.id.put(&mut key);
            let flaw = event.flaw.map(|it| (Flaw::HEADER, it.name().as_bytes()));
            let mut record = Outgoing::new(event.body);
            record.partition = Some(event.id.partition(producer.partitions() as usize) as i32);
            (record.key, record.headers) = (Some(&key[..]), flaw.as_slice());
            deliveries.push(producer.send(record).await);
        }
        // Nothing may still be on its way when the events are given again.
        producer.flush().await;
        for delivery in deliveries {
            delivery.await.map_err(io::Error::other)?;
        }
        self.producer = Some(producer);
        Ok(())
    }
}

impl Sink for Topic {
    fn write<'a>(&'a mut self, batches: &'a [Batch]) -> LocalBoxFuture<'a, io::Result<()>> {
        Box::pin(self.produce(batches))
    }
}
