//! The keys and values, as the store's log makes them.

use std::collections::{BTreeMap, VecDeque, btree_map::Entry};

use bytes::Bytes;
use caplab_store::{Application, ApplyError};

use super::{tally::Tally, watches::Watches};
use crate::{
    batch::{Action, Batch, Watch},
    command::{Form, Query, Write, integer},
    front::Caller,
    resp::Reply,
    transaction::{Step, Transaction},
};

#[derive(Default)]
pub(super) struct Data {
    values: BTreeMap<Bytes, Bytes>,
    tallies: BTreeMap<Bytes, Tally>,
    /// The writes of this master's clients that are not applied yet, by index.
    pub(super) waiting: VecDeque<(u64, Caller, Batch)>,
    /// The replies that the driver has yet to send.
    pub(super) replies: Vec<(Caller, Reply)>,
    pub(super) watches: Watches,
}

/// A batch's writes as the log holds them: one record, so that no replica ever has a part.
pub(super) fn record(batch: &Batch) -> Bytes {
    let encoded = match &batch.actions[..] {
        [Action::Write(key, write)] => postcard::to_extend(&(key, write), Vec::with_capacity(32)),
        _ => {
            let writes = batch.writes().map(|(key, it)| (key.clone(), it.clone()));
            postcard::to_stdvec(&(Bytes::new(), Write::Several(writes.collect())))
        }
    };
    encoded.expect("writes serialise").into()
}

impl Data {
    pub(super) fn len(&self) -> usize {
        self.values.len() + self.tallies.len()
    }

    pub(super) fn read(&self, key: &Bytes, form: Form) -> Reply {
        let value = self.values.get(key).cloned();
        let is_tally = value.is_none() && self.tallies.contains_key(key);
        match form {
            Form::Value if is_tally => {
                Reply::invalid("this key holds a tally; read it with ZREVRANGE")
            }
            Form::Value => Reply::Value(value),
            Form::Exists => Reply::Integer((value.is_some() || is_tally).into()),
            Form::Versions => Reply::Values([Bytes::new()].into_iter().chain(value).collect()),
        }
    }

    fn query(&self, key: &Bytes, query: &Query) -> Reply {
        match self.tallies.get(key) {
            Some(tally) => tally.answer(query),
            None if self.values.contains_key(key) => {
                Reply::invalid("this key holds a value; read it with GET")
            }
            None => Tally::default().answer(query),
        }
    }

    /// Whether a watched key has changed, or may do so before a record appended now is applied.
    pub(super) fn conflicts_with(&self, watch: &Watch) -> bool {
        let is_watched = |key: &Bytes| watch.keys.contains(key);
        let mut unapplied = self.waiting.iter().flat_map(|(.., batch)| batch.writes());
        watch.is_broken() || unapplied.any(|(key, write)| write.may_change(key, &is_watched))
    }

    /// Carries out a batch. One that writes must be the record that is being applied.
    pub(super) fn run(&mut self, batch: Batch) -> Reply {
        let mut replies = batch.actions.into_iter().map(|action| match action {
            Action::Read(key, form) => self.read(&key, form),
            Action::Tally(key, query) => self.query(&key, &query),
            Action::Write(key, write) => self.write(key, write),
        });
        batch.shape.gather(&mut replies)
    }

    fn set(&mut self, key: Bytes, value: Bytes) {
        self.watches.changed(&key);
        self.values.insert(key, value);
    }

    fn delete(&mut self, key: &Bytes) -> bool {
        let existed = self.values.remove(key).is_some() | self.tallies.remove(key).is_some();
        if existed {
            self.watches.changed(key);
        }
        existed
    }

    fn transact(&mut self, Transaction { conditions, steps }: Transaction) -> Reply {
        let holds = |(key, value): &(Bytes, Option<Bytes>)| self.values.get(key) == value.as_ref();
        if !conditions.iter().all(holds) {
            return Reply::Value(None);
        }
        for step in steps {
            self.watches.changed(step.key());
            match step {
                Step::Set(key, value) => self.set(key, value),
                Step::Delete(key) => drop(self.delete(&key)),
                Step::Add {
                    key,
                    counts,
                    most_members,
                } => {
                    let tally = self.tallies.entry(key).or_default();
                    for (member, step) in counts {
                        tally.add(&member, step, most_members);
                    }
                }
                Step::Forget { key, member } => {
                    if let Entry::Occupied(mut tally) = self.tallies.entry(key)
                        && !tally.get_mut().forget(&member)
                    {
                        tally.remove();
                    }
                }
            }
        }
        Reply::OK
    }

    /// Conditions are decided here, in the log's order, so a refusal is linearizable too.
    fn write(&mut self, key: Bytes, write: Write) -> Reply {
        let old = self.values.get(&key);
        let (value, reply) = match write {
            Write::Set(value) => (value, Reply::OK),
            Write::SetIfAbsent(value) if old.is_none() => (value, Reply::OK),
            Write::SetIfPresent(value) if old.is_some() => (value, Reply::OK),
            Write::SetIfEqual { expected, value } if old == Some(&expected) => (value, Reply::OK),
            Write::SetIfAbsent(_) | Write::SetIfPresent(_) | Write::SetIfEqual { .. } => {
                return Reply::Value(None);
            }
            Write::Increment(step) => {
                let number = old.map_or(Some(0), |old| integer(old));
                match number.and_then(|number| number.checked_add(step)) {
                    Some(sum) => (sum.to_string().into(), Reply::Integer(sum)),
                    None => return Reply::invalid("value is not an integer or out of range"),
                }
            }
            Write::Delete => return Reply::Integer(self.delete(&key).into()),
            Write::Transact(transaction) => return self.transact(transaction),
            Write::Several(writes) => {
                for (key, write) in writes {
                    self.write(key, write);
                }
                return Reply::OK;
            }
        };
        self.set(key, value);
        reply
    }
}

impl Application for Data {
    fn kind(&self) -> &'static str {
        "kv"
    }

    fn summarizer(&self) -> fn(&Bytes) -> String {
        crate::summary::record
    }

    fn apply(&mut self, index: u64, record: &Bytes) -> Result<(), ApplyError> {
        assert!(
            self.waiting.front().is_none_or(|(it, ..)| *it >= index),
            "a write still waits for a record before index {index}"
        );
        // The master has the batch that the record was made from, with the reads between its writes.
        if let Some((_, caller, batch)) = self.waiting.pop_front_if(|(it, ..)| *it == index) {
            let reply = self.run(batch);
            self.replies.push((caller, reply));
        } else {
            let (key, write) = postcard::from_bytes(record)?;
            self.write(key, write);
        }
        Ok(())
    }

    fn checkpoint(&self) -> Vec<u8> {
        postcard::to_stdvec(&(&self.values, &self.tallies)).expect("bytes serialise")
    }

    fn restore(&mut self, checkpoint: &[u8]) -> Result<(), ApplyError> {
        let (values, rest) = postcard::take_from_bytes(checkpoint)?;
        self.values = values;
        self.tallies = match rest {
            [] => BTreeMap::new(),
            tallies => postcard::from_bytes(tallies)?,
        };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::Shape;

    fn append(master: &mut Data, index: u64, batch: Batch) -> Bytes {
        let record = record(&batch);
        master.waiting.push_back((index, Caller::ANY, batch));
        record
    }

    fn write(key: &'static str, write: Write) -> Action {
        Action::Write(key.into(), write)
    }

    #[test]
    fn a_batch_is_one_record_that_leaves_a_slave_as_it_leaves_the_master() {
        let actions = vec![
            write("a", Write::Set("x".into())),
            Action::Read("b".into(), Form::Value),
            write("a", Write::Increment(1)),
            write("b", Write::Increment(2)),
        ];
        let batch = Batch::new(actions, Shape::Each(vec![Shape::One; 4]));
        let (mut master, mut slave) = (Data::default(), Data::default());
        let record = append(&mut master, 1, batch);
        assert_eq!(
            record,
            &b"\0\x07\x03\x01a\0\x01x\x01a\x05\x02\x01b\x05\x04"[..]
        );
        for replica in [&mut master, &mut slave] {
            replica.apply(1, &record).unwrap();
            assert_eq!(replica.checkpoint(), b"\x02\x01a\x01x\x01b\x012\0");
        }
        let refusal = Reply::invalid("value is not an integer or out of range");
        let replies = vec![Reply::OK, Reply::Value(None), refusal, Reply::Integer(2)];
        assert_eq!(master.replies, [(Caller::ANY, Reply::Array(replies))]);
    }

    #[test]
    fn a_watch_conflicts_with_a_write_on_its_way_and_with_one_that_changed_its_key() {
        let mut transaction = Transaction::default();
        transaction.add("k", [("a", 1)], 9);
        for (action, is_on_its_key, changes_it) in [
            (write("other", Write::Set("v".into())), false, false),
            (write("k", Write::SetIfAbsent("w".into())), true, false),
            (write("k", Write::Set("v".into())), true, true),
            (write("k", Write::Delete), true, true),
            (write("", Write::Transact(transaction)), true, true),
        ] {
            let (mut data, mut watch) = (Data::default(), Watch::default());
            data.set("k".into(), "v".into());
            data.watches.add(watch.extend(vec!["k".into()]));
            let record = append(&mut data, 1, action.into());
            assert_eq!(data.conflicts_with(&watch), is_on_its_key);
            data.apply(1, &record).unwrap();
            assert_eq!(data.conflicts_with(&watch), changes_it);
        }
    }

    #[test]
    fn a_stored_checkpoint_and_records_keep_their_meaning() {
        let mut data = Data::default();
        data.restore(b"\x01\x01k\x01a").unwrap();
        for (record, value) in [
            (&b"\x01k\x04\x01a\x01b"[..], Some("b")),
            (b"\x01k\x03\x01c", Some("c")),
            (b"\x01k\x01", None),
            (b"\x01k\x02\x01d", Some("d")),
            (b"\x01k\x00\x015", Some("5")),
            (b"\x01k\x05\x03", Some("3")),
        ] {
            data.apply(1, &Bytes::from_static(record)).unwrap();
            assert_eq!(
                data.read(&"k".into(), Form::Value),
                Reply::Value(value.map(Bytes::from))
            );
        }
    }

    #[test]
    fn a_transaction_does_all_or_nothing_and_its_record_keeps_its_meaning() {
        let mut transaction = Transaction::default();
        transaction.require("g", None);
        transaction.set("g", "1");
        transaction.add("t", [("a", 2), ("b", 3)], 9);
        transaction.forget("t", "b");
        transaction.delete("k");
        let record = record(&Action::Write(Bytes::new(), Write::Transact(transaction)).into());
        let stored = b"\0\x06\x01\x01g\0\x04\0\x01g\x011\x02\x01t\x02\x01a\x02\x01b\x03\x09\x03\x01t\x01b\x01\x01k";
        assert_eq!(record, &stored[..]);
        let mut data = Data::default();
        data.restore(b"\x01\x01k\x01a").unwrap();
        for index in [1, 2] {
            data.apply(index, &record).unwrap();
            let checkpoint = data.checkpoint();
            assert_eq!(checkpoint, b"\x01\x01g\x011\x01\x01t\x01\x01a\x02");
            data = Data::default();
            data.restore(&checkpoint).unwrap();
        }
        assert_eq!(data.write("t".into(), Write::Delete), Reply::Integer(1));
    }

    #[test]
    fn each_write_sees_those_before_it_and_a_checkpoint_keeps_them() {
        let swap = |expected: &'static str, value: &'static str| Write::SetIfEqual {
            expected: expected.into(),
            value: value.into(),
        };
        let refused = Reply::Value(None);
        let (key, mut data) = (Bytes::from("k"), Data::default());
        let steps = [
            (Write::SetIfPresent("1".into()), refused.clone()),
            (Write::SetIfAbsent("2".into()), Reply::OK),
            (Write::SetIfAbsent("3".into()), refused.clone()),
            (swap("3", "4"), refused),
            (swap("2", "5"), Reply::OK),
            (Write::Increment(2), Reply::Integer(7)),
            (
                Write::Increment(i64::MAX),
                Reply::invalid("value is not an integer or out of range"),
            ),
            (Write::Delete, Reply::Integer(1)),
            (Write::Delete, Reply::Integer(0)),
            (Write::Increment(-1), Reply::Integer(-1)),
        ];
        for (index, (write, expected)) in (1..).zip(steps) {
            let record = append(
                &mut data,
                index,
                Action::Write(key.clone(), write.clone()).into(),
            );
            data.apply(index, &record).unwrap();
            assert_eq!(data.replies.pop().unwrap().1, expected, "{write:?}");
        }
        let mut restored = Data::default();
        restored.restore(&data.checkpoint()).unwrap();
        let value = Reply::Value(Some("-1".into()));
        assert_eq!(restored.read(&key, Form::Value), value);
    }
}
