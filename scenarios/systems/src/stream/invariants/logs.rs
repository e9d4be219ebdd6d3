//! An epoch has one leader, so an epoch and an index name one batch and all that comes before it.

use caplab_stream::reports::{Key, Position, Report};

use super::{
    Event, Judge, Verdict, World, demand,
    lineage::{batch_at, digest, header},
};

#[derive(Clone, Default)]
pub(super) struct Logs;

impl Judge for Logs {
    const NAME: &'static str = "one-log-per-epoch";
    const DEMAND: &'static str = "Each epoch of a partition has one leader, whose followers copy \
        and acknowledge only its log";

    fn see(&mut self, world: &World, event: &Event<'_>) -> Verdict {
        let host = event.host;
        match *event.now {
            Report::Leads { key, epoch, .. } => {
                let (name, placement) =
                    (world.name(key), world.view(host).state.partitions.get(&key));
                demand!(
                    placement.is_some_and(|it| (it.leader, it.epoch) == (Some(host as i32), epoch)),
                    "began to lead {name} in epoch {epoch}, which the coordinator had not given it"
                );
                demand!(
                    world.lineage(key).and_then(|it| it.end(epoch)).is_none(),
                    "began to lead {name} in epoch {epoch}, which had had a leader before"
                );
            }
            Report::Appends {
                key,
                after,
                ref batch,
            } => return append(world, host, key, after, batch),
            Report::Counts {
                key,
                epoch,
                follower,
                follower_epoch,
                end,
                ..
            } => {
                let run = world.view(host).state.runs.get(&follower);
                let led = world.led(host, key).filter(|it| it.epoch == epoch);
                let Some(led) = led.filter(|_| run.is_some_and(|it| it.epoch == follower_epoch))
                else {
                    return Err(format!(
                        "counted a fetch of {} from run {follower_epoch} of stream-{follower} for \
                         epoch {epoch}, though it knew of another run or another epoch",
                        world.name(key)
                    ));
                };
                demand!(
                    led.lineage.extends(led.end, end),
                    "counted stream-{follower}'s copy of {} up to {}, which is not in its own log",
                    world.name(key),
                    batch_at(end)
                );
            }
            Report::Recalls {
                key,
                start,
                end,
                ref epoch_ends,
                ..
            } => {
                let real = (world.lineage(key).into_iter()).flat_map(|it| it.epoch_ends(end));
                demand!(
                    real.take_while(|it| it.index >= start)
                        .eq(epoch_ends.iter().rev().copied()),
                    "is wrong about where the epochs end in its log of {}, which goes up to {}",
                    world.name(key),
                    batch_at(end)
                );
            }
            Report::Corrects { key, at } => {
                demand!(
                    (world.led(host, key)).is_some_and(|it| it.lineage.extends(it.end, at)),
                    "told a follower that its log of {} has {}, which it has not",
                    world.name(key),
                    batch_at(at)
                );
            }
            _ => {}
        }
        Ok(())
    }
}

fn append(world: &World, host: usize, key: Key, after: Position, batch: &[u8]) -> Verdict {
    let (epoch, offset) = (header(batch).leader_epoch(), header(batch).base_offset());
    let index = after.index + 1;
    let position = Position { epoch, index };
    let fits = match world.led(host, key) {
        Some(led) => {
            (epoch, after, offset) == (led.epoch, led.end, led.lineage.offset_after(after))
        }
        None => world.lineage(key).is_some_and(|it| {
            let original = it.get(position, index);
            original.is_some_and(|it| (it.0, it.1.digest) == (position, digest(batch)))
                && it.extends(position, after)
        }),
    };
    demand!(
        fits,
        "put a batch with offset {offset} after {} in {}, where the leader of epoch {epoch} does \
         not have it",
        batch_at(after),
        world.name(key)
    );
    Ok(())
}
