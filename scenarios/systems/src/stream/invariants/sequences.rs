//! An idempotent producer's batches are stored once and in order, whoever leads.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use caplab_kafka::{
    ResponseError::{InvalidProducerEpoch, OutOfOrderSequenceNumber},
    batch::{Header, Sequence},
    messages::{InitProducerIdResponse, ProduceRequest},
};
use caplab_stream::reports::{Key, Position, Report};

use super::{
    Event, Judge, Verdict, World,
    calls::{self, Calls},
    demand,
    lineage::header,
};

/// How many batches Kafka's protocol lets a producer have unanswered, and so send again.
const WINDOW: usize = 5;

/// Each producer's last batches in one log, the newest first: their first records and their counts.
type Producers = BTreeMap<i64, VecDeque<(Sequence, i32)>>;

#[derive(Clone, Default)]
pub(super) struct Sequences {
    /// For each broker's latest leadership of each partition.
    logs: BTreeMap<(usize, Key), Producers>,
    /// For each batch of a request, its partition and its sequence if it had a right to be taken.
    calls: Calls<Vec<Option<(Key, Sequence)>>>,
    ids: BTreeSet<i64>,
}

fn follows(next: Sequence, (last, count): (Sequence, i32)) -> bool {
    next == last.after(count) || next.producer_epoch > last.producer_epoch && next.base == 0
}

fn name(it: Sequence) -> String {
    format!(
        "record {} of producer {} in its epoch {}",
        it.base, it.producer_id, it.producer_epoch
    )
}

impl Judge for Sequences {
    const NAME: &'static str = "sequences-hold";
    const DEMAND: &'static str =
        "A leader stores an idempotent producer's next batch and no other, and recognises a resend";

    fn see(&mut self, world: &World, event: &Event<'_>) -> Verdict {
        let host = event.host;
        match event.now {
            Report::Starts { .. } => self.calls.forget(host),
            Report::Leads { key, end, .. } => {
                let lineage = world.lineage(*key).into_iter();
                let producers = lineage.flat_map(|it| it.producers(*end, WINDOW));
                let producers = producers.map(|(id, batches)| {
                    let recent = batches
                        .iter()
                        .filter_map(|(_, it)| Some((it.sequence?, it.record_count)));
                    (id, recent.collect())
                });
                self.logs.insert((host, *key), producers.collect());
            }
            Report::Recalls {
                key,
                end,
                producers,
                ..
            } => return recall(world, *key, *end, producers),
            Report::Appends { key, batch, .. } if is_judged(world, host, *key) => {
                if let Some(first) = header(batch).sequence() {
                    let producers = self.logs.entry((host, *key)).or_default();
                    let recent = producers.entry(first.producer_id).or_default();
                    if let Some(&(last, count)) = recent.front() {
                        demand!(
                            follows(first, (last, count)),
                            "appended {} to {}, where {} was next",
                            name(first),
                            world.name(*key),
                            name(last.after(count))
                        );
                    }
                    recent.push_front((first, header(batch).record_count()));
                    recent.truncate(WINDOW);
                }
            }
            Report::Takes { request, .. } => {
                if let Some(produce) = request.get::<ProduceRequest>().filter(|it| it.acks != 0) {
                    let rights = calls::batches(world, produce).map(|(key, batch)| {
                        let key = key.filter(|it| is_judged(world, host, *it))?;
                        Some((key, self.rightful(host, key, batch)?))
                    });
                    let rights = rights.collect();
                    self.calls.open(host, request, rights);
                }
            }
            Report::Answers(response) => {
                let given = response.get::<InitProducerIdResponse>();
                if let Some(id) = given
                    .filter(|it| it.error_code == 0)
                    .map(|it| it.producer_id.0)
                {
                    demand!(
                        self.ids.insert(id),
                        "gave out the producer id {id} a second time"
                    );
                }
                let Some(produced) = response.get() else {
                    return Ok(());
                };
                let rights = self.calls.close(host, response).unwrap_or_default();
                let refusals = [OutOfOrderSequenceNumber.code(), InvalidProducerEpoch.code()];
                let mut answers = rights.into_iter().zip(calls::receipts(produced));
                let refused =
                    answers.find_map(|it| it.0.filter(|_| refusals.contains(&it.1.error_code)));
                if let Some((key, first)) = refused {
                    return Err(format!(
                        "refused {} as out of sequence, though it is next in {} or among the last \
                         five batches",
                        name(first),
                        world.name(key)
                    ));
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// `recalled` is the index of each producer's last batch in the log that ends at `end`.
fn recall(world: &World, key: Key, end: Position, recalled: &BTreeMap<i64, u64>) -> Verdict {
    let Some(lineage) = world.clean(key) else {
        return Ok(());
    };
    let last_batches = lineage.producers(end, 1).into_iter();
    let real = BTreeMap::from_iter(last_batches.map(|(id, it)| (id, it[0].0)));
    // One that is behind learns the rest from the batches that it has yet to fetch.
    let may_lead = lineage.extends(end, lineage.committed);
    for id in real.keys().chain(recalled.keys()) {
        let [real, recalled] = [&real, recalled].map(|it| it.get(id).copied().unwrap_or(0));
        demand!(
            recalled == real || recalled == 0 && !may_lead,
            "takes batch {recalled} for the last of producer {id} in its log of {}, where that is \
             batch {real}",
            world.name(key)
        );
    }
    Ok(())
}

/// A replica that cuts committed batches also forgets their producers.
fn is_judged(world: &World, host: usize, key: Key) -> bool {
    world.led(host, key).is_some() && world.clean(key).is_some()
}

impl Sequences {
    /// The sequence of `batch`, if it is a known producer's next or one that it may send again.
    fn rightful(&self, host: usize, key: Key, batch: &[u8]) -> Option<Sequence> {
        let header = Header::parse(batch).ok()?;
        let first = header.sequence()?;
        let recent = self.logs.get(&(host, key))?.get(&first.producer_id)?;
        let last = *recent.front()?;
        let is_resent = first.producer_epoch == last.0.producer_epoch
            && recent.contains(&(first, header.record_count()));
        (is_resent || follows(first, last)).then_some(first)
    }
}
