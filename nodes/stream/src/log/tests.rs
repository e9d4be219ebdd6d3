use caplab_kafka::{
    ResponseError::{InvalidProducerEpoch, OutOfOrderSequenceNumber},
    batch::{Builder, Sequence, stamp},
};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

use super::*;
use crate::replication::{Answer, Fetch, Verdict, common_prefix, compare};

/// Appends a batch of two records, and gives it.
fn append(ledger: &mut Ledger, epoch: i32, timestamp: i64, first: Option<Sequence>) -> Vec<u8> {
    let mut builder = Builder::default();
    (0..2).for_each(|_| builder.push(timestamp, None, Some(b"value")));
    let mut batch = builder.finish(first).to_vec();
    stamp(&mut batch, ledger.end().offset, epoch);
    ledger.append(&batch, timestamp);
    batch
}

fn sequence(epoch: i16, base: i32) -> Sequence {
    Sequence::new(9, epoch, base)
}

/// The offset at which the log already has the batch, if it does.
fn check(ledger: &Ledger, first: Sequence) -> Result<Option<i64>, caplab_kafka::ResponseError> {
    let earlier = ledger.producers.check(first, 2, false)?;
    Ok(earlier.map(|it| it.base_offset))
}

#[test]
fn a_producer_must_count_on_from_its_last_batch_in_its_latest_epoch() {
    let mut ledger = Ledger::new(Start::default(), 1);
    assert_eq!(check(&ledger, sequence(0, 2)), Ok(None));
    let after_a_refusal = ledger.producers.check(sequence(0, 2), 2, true);
    assert_eq!(after_a_refusal, Err(OutOfOrderSequenceNumber));
    append(&mut ledger, 1, 0, Some(sequence(3, i32::MAX - 1)));
    for (first, outcome) in [
        (sequence(3, 0), Ok(None)),
        (sequence(3, i32::MAX - 1), Ok(Some(0))),
        (sequence(3, 2), Err(OutOfOrderSequenceNumber)),
        (sequence(2, 0), Err(InvalidProducerEpoch)),
        (sequence(4, 0), Ok(None)),
        (sequence(4, 2), Err(OutOfOrderSequenceNumber)),
    ] {
        assert_eq!(check(&ledger, first), outcome, "{first:?}");
    }
}

#[test]
fn five_batches_are_remembered_through_a_cut_and_through_retention() {
    let mut ledger = Ledger::new(Start::default(), 1);
    for number in 0..20 {
        append(&mut ledger, 1, 0, Some(sequence(0, 2 * number)));
        ledger.commit(10);
    }
    ledger.cut_after(10);
    assert!(ledger.drop_through(10));
    let restarted = Ledger::new(ledger.checkpoint(), 1);
    for ledger in [ledger, restarted] {
        assert_eq!(check(&ledger, sequence(0, 10)), Ok(Some(10)));
        assert_eq!(check(&ledger, sequence(0, 20)), Ok(None));
    }
}

#[test]
fn the_quietest_producers_are_forgotten_and_may_then_go_on() {
    let mut ledger = Ledger::new(Start::default(), 1);
    for producer in 0..=10_000 {
        append(&mut ledger, 1, 0, Some(Sequence::new(producer, 0, 0)));
    }
    assert_eq!(check(&ledger, Sequence::new(0, 0, 2)), Ok(None));
    assert_eq!(check(&ledger, Sequence::new(0, 0, 0)), Ok(None));
    assert_eq!(check(&ledger, Sequence::new(9_000, 0, 0)), Ok(Some(18_000)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_index_never_points_past_what_is_sought(
        times in vec(0..100i64, 1..40),
        spacing in 1..600u64,
        (committed, dropped, sought) in any::<(Index, Index, Index)>(),
        time in 0..100i64,
    ) {
        let mut ledger = Ledger::new(Start::default(), spacing);
        let sizes = times.iter().map(|it| append(&mut ledger, 1, *it, None).len() as u64);
        let size = sizes.max().unwrap();
        ledger.commit(committed.index(times.len() + 1) as u64);
        ledger.drop_through(dropped.index(times.len()) as u64);
        let (start, committed) = (ledger.start().index, ledger.committed().index);
        prop_assert!(start <= committed.min(dropped.index(times.len()) as u64));

        let batch = start + sought.index(times.len() - start as usize) as u64;
        let found = ledger.seek(2 * batch as i64 + 1) - 1;
        prop_assert!(start <= found && found <= batch && (batch - found) * size <= spacing);

        let older = ledger.older_than(time).index;
        prop_assert!(times[start as usize..older as usize].iter().all(|it| *it < time));
        let mut next = times[older as usize..committed as usize].iter();
        let span = spacing.div_ceil(size) as usize;
        prop_assert!(older == committed || next.by_ref().take(span).any(|it| *it >= time));
    }

    /// Two replicas share some batches. Then each later epoch is led by one, unheard by the other.
    #[test]
    fn a_follower_finds_exactly_where_the_logs_part(
        shared in 0..4u64,
        reigns in vec((0..2usize, 0..4), 0..8),
    ) {
        let mut logs = [(); 2].map(|()| Ledger::new(Start::default(), 1));
        for log in &mut logs {
            (0..shared).for_each(|_| drop(append(log, 1, 0, None)));
        }
        for ((who, count), epoch) in reigns.into_iter().zip(1..) {
            (0..count).for_each(|_| drop(append(&mut logs[who], epoch, 0, None)));
        }
        let [leader, mut follower] = logs;
        while let Some(verdict) = compare(&leader, follower.end().position(), &Instruments::default()) {
            let Verdict::Diverged(theirs) = verdict else { panic!("{verdict:?}") };
            let cut = common_prefix(&follower, theirs);
            prop_assert!(cut < follower.end().index);
            follower.cut_after(cut);
        }
        prop_assert_eq!(follower.end().index, shared);
    }

    #[test]
    fn any_bytes_that_pass_for_a_peers_message_survive_a_round_trip(bytes in vec(0..4u8, 0..40)) {
        if let Ok(fetch) = postcard::from_bytes::<Fetch>(&bytes) {
            let again = postcard::from_bytes(&postcard::to_stdvec(&fetch).unwrap());
            prop_assert_eq!(again, Ok(fetch));
        }
        if let Ok(answer) = postcard::from_bytes::<Answer>(&bytes) {
            let again = postcard::from_bytes(&postcard::to_stdvec(&answer.verdict).unwrap());
            prop_assert_eq!(again, Ok(answer.verdict));
        }
    }
}
