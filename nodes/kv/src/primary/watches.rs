//! Who watches which key. Only the master keeps this, and none of it is in the log.

use std::{
    cell::Cell,
    collections::BTreeMap,
    mem,
    rc::{Rc, Weak},
};

use bytes::Bytes;

use crate::batch::Watch;

/// The flags are weak, so a connection ends its watch just by dropping it.
type Flags = Vec<Weak<Cell<bool>>>;

#[derive(Default)]
pub(super) struct Watches {
    by_key: BTreeMap<Bytes, Flags>,
    /// How many more may be added before those that have ended are swept out.
    until_sweep: usize,
}

impl Watches {
    pub(super) fn add(&mut self, Watch { keys, broken }: Watch) {
        self.until_sweep = self.until_sweep.saturating_sub(keys.len());
        for key in keys {
            self.by_key
                .entry(key)
                .or_default()
                .push(Rc::downgrade(&broken));
        }
        if self.until_sweep == 0 {
            self.by_key.retain(|_, flags| {
                flags.retain(|flag| flag.strong_count() > 0);
                self.until_sweep += flags.len();
                !flags.is_empty()
            });
        }
    }

    pub(super) fn changed(&mut self, key: &Bytes) {
        if let Some(flags) = self.by_key.remove(key) {
            raise(flags);
        }
    }

    /// For a master that steps down: it may get the next one's changes as a whole new copy.
    pub(super) fn break_all(&mut self) {
        mem::take(&mut self.by_key).into_values().for_each(raise);
    }
}

fn raise(flags: Flags) {
    for flag in flags.iter().filter_map(Weak::upgrade) {
        flag.set(true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn watches_that_have_ended_are_forgotten_and_the_others_kept() {
        let (mut watches, mut lasting) = (Watches::default(), Watch::default());
        watches.add(lasting.extend(vec!["kept".into()]));
        for number in 0..1000 {
            watches.add(Watch::default().extend(vec![number.to_string().into()]));
            assert!(watches.by_key.len() <= 4);
        }
        assert!(!lasting.is_broken());
        watches.break_all();
        assert!(lasting.is_broken());
    }
}
