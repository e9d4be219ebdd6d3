use caplab_kafka::batch::{self, Builder};
use caplab_kv::{MAX_TRANSACTION_BYTES, Transaction};

use super::*;
use crate::catalog::Catalog;

/// The records' own time, in seconds.
const NOW: i64 = 100_000_000;
const CLOCK: Duration = Duration::from_secs(NOW as u64);

fn config() -> Config {
    Config::new(vec![], vec![])
}

fn event(when: i64) -> String {
    format!(r#"{{"what":"a","when":{when}}}"#)
}

fn records(builder: Builder) -> Vec<Record<'static>> {
    let bytes = builder.finish(None).to_vec().leak();
    let batch = batch::Batch::parse(bytes).unwrap();
    batch.records().unwrap().map(Result::unwrap).collect()
}

fn keyless(lines: impl IntoIterator<Item = String>) -> Vec<Record<'static>> {
    let mut builder = Builder::default();
    for line in lines {
        builder.push(NOW * 1_000, None, Some(line.as_bytes()));
    }
    records(builder)
}

#[test]
fn an_event_is_late_once_its_window_has_been_over_for_the_lateness() {
    for (times, late) in [
        ([3_659, 0, 3_599], 0),
        ([3_660, 3_599, 3_600], 1),
        ([7_260, 0, 7_199], 2),
    ] {
        let records = &mut keyless(times.map(event)).into_iter();
        let batch = Batch::read(records, &mut Progress::default(), &config(), CLOCK);
        assert_eq!(batch.counts.late(), late, "{times:?}");
    }
}

#[test]
fn an_event_from_the_far_future_is_a_dead_letter_and_makes_none_late() {
    let times = [NOW + BELIEVABLE_LEAD_S + 1, NOW];
    let records = &mut keyless(times.map(event)).into_iter();
    let batch = Batch::read(records, &mut Progress::default(), &config(), CLOCK);
    assert_eq!(batch.dead_letters[0].rejection.reason, "future-time");
    assert_eq!((batch.dead_letters.len(), batch.counts.late()), (1, 0));
}

#[test]
fn a_sender_whose_clock_is_ahead_makes_none_late() {
    let mut builder = Builder::default();
    for when in [2 * NOW, NOW] {
        builder.push(when * 1_000, None, Some(event(when).as_bytes()));
    }
    let records = &mut records(builder).into_iter();
    let batch = Batch::read(records, &mut Progress::default(), &config(), CLOCK);
    assert_eq!((batch.dead_letters.len(), batch.counts.late()), (0, 0));
}

#[test]
fn after_the_log_lost_its_tail_only_what_is_new_counts() {
    let (mut builder, mut progress) = (Builder::default(), Progress::default());
    for sequence in [None, Some(0), Some(5), None] {
        let key = sequence.map(|it| EventId::new(7, it).to_string());
        builder.push(0, key.as_deref().map(str::as_bytes), Some(b"bad"));
    }
    progress.offset = 9;
    progress.seen.insert(EventId::new(7, 0));
    progress.replay(3);
    let batch = Batch::read(
        &mut records(builder).into_iter(),
        &mut progress,
        &config(),
        CLOCK,
    );
    assert_eq!(
        Vec::from_iter(batch.dead_letters.iter().map(|it| it.offset)),
        [2, 3]
    );
    assert_eq!(batch.counts.duplicates, 0);
}

#[test]
fn a_repeat_is_dropped_even_if_it_is_bad_and_a_flawed_line_is_never_parsed() {
    let (mut builder, line) = (Builder::default(), event(0));
    let flawed = [(Flaw::HEADER, Flaw::TooLong.name().as_bytes())];
    for (sequence, headers) in [(0, &[][..]), (1, &flawed), (1, &flawed), (0, &[])] {
        let key = EventId::new(7, sequence).to_string();
        builder.push_with_headers(0, Some(key.as_bytes()), Some(line.as_bytes()), headers);
    }
    let mut progress = Progress::default();
    let batch = Batch::read(
        &mut records(builder).into_iter(),
        &mut progress,
        &config(),
        CLOCK,
    );
    let dead = Vec::from_iter(
        batch
            .dead_letters
            .iter()
            .map(|it| (it.offset, it.rejection.reason)),
    );
    assert_eq!(dead, [(1, "too-long")]);
    assert_eq!((batch.counts.duplicates, progress.offset), (2, 4));
}

#[test]
fn records_that_the_stream_deleted_are_counted_as_missed() {
    let mut records = keyless([0; 5].map(event)).into_iter().skip(3);
    let mut progress = Progress::default();
    assert_eq!(
        Batch::read(&mut records, &mut progress, &config(), CLOCK)
            .counts
            .missed,
        3
    );
    let batch = Batch::unreadable(7, 9, "compressed", &mut progress);
    assert_eq!((batch.counts.missed, progress.offset), (2, 9));
}

#[test]
fn any_batch_leaves_room_in_its_transaction() {
    let mut config = config();
    (config.name, config.keep_windows) = ("n".repeat(64), 100);
    let new_windows = (0..1_000).map(|it| {
        format!(
            r#"{{"when":{},"what":1,"where":1,"who":1,"why":1,"how":1}}"#,
            it * 3_600
        )
    });
    let new_values = (0..2_000).map(|it| format!(r#"{{"when":0,"what":"{it:x<300}"}}"#));
    let bad = (0..MOST_DEAD_LETTERS + 1).map(|_| "x".to_owned());
    for records in [keyless(new_windows), keyless(new_values), keyless(bad)] {
        let mut catalog = Catalog::read(None, &config).unwrap();
        let (mut records, mut batches) = (records.into_iter(), 0);
        while records.len() > 0 {
            let batch = Batch::read(&mut records, &mut Progress::default(), &config, CLOCK);
            let mut transaction = Transaction::default();
            batch.counts.write(&mut transaction, &mut catalog, &config);
            assert!(postcard::to_stdvec(&transaction).unwrap().len() < MAX_TRANSACTION_BYTES / 6);
            batches += 1;
        }
        assert!(batches > 1);
    }
}
