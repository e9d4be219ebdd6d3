//! The results in the key-value service: taking a partition over, and adding a batch to them.
//!
//! Every write demands the partition's position as this worker knows it, and replaces it with one
//! that has a new random token. A write is therefore safe to repeat, and the position tells
//! afterwards whether it was applied.

use std::{rc::Rc, time::Duration};

use bytes::Bytes;
use caplab_env::{Env, Instant};
use caplab_kv::{Answer, Client, ClientError, Transaction};
use serde::{Deserialize, Serialize};

use crate::{
    Config, Error, Keys,
    batch::Progress,
    catalog::Catalog,
    counts::Counts,
    instruments::{CONFLICT, EVICTED, IN_DOUBT, Report, TOOK_OVER, UNFENCED},
};

const ATTEMPT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(100);

/// Why a worker cannot go on as it is.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Halt {
    #[error(transparent)]
    Fatal(#[from] Error),
    /// Others may still reach the service, so this worker's partitions should go to them.
    #[error("the key-value service does not answer: {0}")]
    CutOff(ClientError),
}

#[derive(Default, Serialize, Deserialize)]
struct Position {
    offset: i64,
    newest: i64,
    replay_end: i64,
    token: u64,
}

/// A partition as this worker last read or wrote it.
pub(crate) struct Partition {
    pub(crate) number: i32,
    pub(crate) progress: Progress,
    position: Option<Bytes>,
    seen: Option<Bytes>,
}

pub(crate) struct Results {
    env: Env,
    client: Client,
    config: Config,
    keys: Keys,
    /// As it was last read or written.
    catalog: Option<Bytes>,
    /// The catalog that this worker last worked out, and its JSON. It seldom changes.
    known_catalog: Option<(Catalog, Bytes)>,
}

impl Results {
    pub(crate) async fn open(env: &Env, config: &Config) -> Result<Self, Halt> {
        let home = env.random_below(config.kv.len() as u64) as usize;
        let mut results = Self {
            env: env.clone(),
            client: Client::new(env, config.kv.clone(), home),
            config: config.clone(),
            keys: Keys::new(&config.name),
            catalog: None,
            known_catalog: None,
        };
        results.catalog = results.get(results.keys.catalog()).await?;
        Catalog::read(results.catalog.as_deref(), config)?;
        Ok(results)
    }

    pub(crate) async fn read(&self, number: i32) -> Result<Partition, Halt> {
        let position = self.get(self.keys.position(number)).await?;
        let seen = self.get(self.keys.seen(number)).await?;
        let progress =
            decode(position.as_deref(), seen.as_deref()).ok_or_else(|| Error::Results {
                name: self.config.name.clone(),
                cause: format!("have a position for partition {number} that cannot be read"),
            })?;
        Ok(Partition {
            number,
            progress,
            position,
            seen,
        })
    }

    /// Fences whoever had `partition`. Gives false if that has moved on since it was read.
    pub(crate) async fn claim(&mut self, partition: &mut Partition) -> Result<bool, Halt> {
        let mut transaction = Transaction::default();
        // The two were read apart, and perhaps from a replica that lags.
        transaction.require(self.keys.seen(partition.number), partition.seen.take());
        let had_owner = partition.position.is_some();
        let is_claimed = self
            .write(partition, transaction, &Counts::default())
            .await?;
        if is_claimed && had_owner {
            self.env.instruments().probe(&TOOK_OVER);
        }
        Ok(is_claimed)
    }

    /// Stores `counts` and the progress of `partition`. Gives false if this worker is fenced.
    pub(crate) async fn add(
        &mut self,
        partition: &mut Partition,
        counts: &Counts,
    ) -> Result<bool, Halt> {
        let mut transaction = Transaction::default();
        let seen = postcard::to_stdvec(&partition.progress.seen).expect("numbers serialise");
        transaction.set(self.keys.seen(partition.number), seen);
        self.write(partition, transaction, counts).await
    }

    async fn write(
        &mut self,
        partition: &mut Partition,
        mut base: Transaction,
        counts: &Counts,
    ) -> Result<bool, Halt> {
        let (key, instruments) = (self.keys.position(partition.number), self.env.instruments());
        let position = Position {
            offset: partition.progress.offset,
            newest: partition.progress.newest,
            replay_end: partition.progress.replay_end,
            token: self.env.random(),
        };
        let position = Bytes::from(serde_json::to_vec(&position).expect("numbers serialise"));
        let minds_position = !instruments.planted(&UNFENCED);
        if minds_position {
            base.require(key.clone(), partition.position.clone());
        }
        base.set(key.clone(), position.clone());
        loop {
            let mut transaction = base.clone();
            let known =
                (self.known_catalog.take()).filter(|it| Some(&it.1) == self.catalog.as_ref());
            let mut catalog = match &known {
                Some((catalog, _)) => catalog.clone(),
                None => Catalog::read(self.catalog.as_deref(), &self.config)?,
            };
            let dropped = counts.write(&mut transaction, &mut catalog, &self.config);
            let unchanged = known.filter(|it| it.0 == catalog);
            let json = unchanged.map_or_else(|| catalog.encode().into(), |it| it.1);
            self.known_catalog = Some((catalog, json.clone()));
            let catalog = Some(json);
            transaction.require(self.keys.catalog(), self.catalog.clone());
            if let Some(changed) = catalog.clone().filter(|_| catalog != self.catalog) {
                transaction.set(self.keys.catalog(), changed);
            }
            let transaction = Rc::new(transaction);
            instruments.state(|| Report::Submits {
                partition: partition.number,
                transaction: transaction.clone(),
            });
            let transact = async |deadline| self.client.transact(&transaction, deadline).await;
            if self.insist(transact).await? {
                dropped.iter().for_each(|_| instruments.probe(&EVICTED));
                self.catalog = catalog;
                break;
            }
            let stored = self.get(key.clone()).await?;
            let catalog = self.get(self.keys.catalog()).await?;
            let demanded = std::mem::replace(&mut self.catalog, catalog);
            if stored.as_ref() == Some(&position) {
                instruments.probe(&IN_DOUBT);
                break;
            }
            // Giving the partition up is always safe: whoever takes it starts from what is stored.
            if minds_position && stored != partition.position || demanded == self.catalog {
                return Ok(false);
            }
            instruments.probe(&CONFLICT);
        }
        partition.position = Some(position);
        Ok(true)
    }

    async fn get(&self, key: String) -> Result<Option<Bytes>, Halt> {
        self.insist(async |deadline| self.client.get(key.as_bytes(), deadline).await)
            .await
    }

    /// Repeats `command` until it is answered, for as long as the group would bear a silence.
    async fn insist<T>(
        &self,
        command: impl AsyncFn(Instant) -> Result<Answer<T>, ClientError>,
    ) -> Result<T, Halt> {
        let limit = self.env.now() + self.config.session_timeout;
        loop {
            match command(self.env.now() + ATTEMPT).await {
                Ok(answer) => return Ok(answer.value),
                Err(ClientError::Failed(cause)) if cause.starts_with("ERR") => {
                    return Err(Error::Kv(cause).into());
                }
                Err(cause) if self.env.now() >= limit => return Err(Halt::CutOff(cause)),
                Err(_) => self.env.sleep(PAUSE).await,
            }
        }
    }
}

fn decode(position: Option<&[u8]>, seen: Option<&[u8]>) -> Option<Progress> {
    let position: Option<Position> = position.map(serde_json::from_slice).transpose().ok()?;
    let Position {
        offset,
        newest,
        replay_end,
        ..
    } = position.unwrap_or_default();
    let seen = seen.map(postcard::from_bytes).transpose().ok()?;
    Some(Progress {
        offset,
        newest,
        replay_end,
        seen: seen.unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests {
    use caplab_agent::EventId;

    use super::decode;

    #[test]
    fn a_stored_position_keeps_its_meaning() {
        let position = br#"{"offset":3,"newest":1772368259,"replay_end":0,"token":9}"#;
        let mut progress = decode(Some(position), Some(b"\x01\x07\x01\x00\x02\x03\x03")).unwrap();
        assert_eq!((progress.offset, progress.newest), (3, 1_772_368_259));
        assert!(!progress.seen.insert(EventId::new(7, 2)));
        assert!(progress.seen.insert(EventId::new(7, 3)));
        assert_eq!(decode(Some(b"3"), None), None);
    }
}
