//! Spreads numbered jobs over threads.

use std::{
    num::NonZeroUsize,
    ops::ControlFlow,
    sync::{
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    thread,
};

pub(crate) fn all_cores() -> NonZeroUsize {
    thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)
}

/// Does `work` for each number below `count`, and hands the outputs to `collect` in order, so
/// that neither the number of `threads` nor their timing changes what it sees.
pub(crate) fn in_order<T: Send>(
    count: u64,
    threads: NonZeroUsize,
    work: impl Fn(u64) -> T + Sync,
    mut collect: impl FnMut(T) -> ControlFlow<()>,
) {
    let next = AtomicU64::new(0);
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(threads.get());
        for _ in 0..count.min(threads.get() as u64) {
            let (sender, next, work) = (sender.clone(), &next, &work);
            scope.spawn(move || {
                loop {
                    let number = next.fetch_add(1, Ordering::Relaxed);
                    if number >= count || sender.send((number, work(number))).is_err() {
                        return;
                    }
                }
            });
        }
        drop(sender);
        let (mut early, mut due) = (std::collections::BTreeMap::new(), 0);
        for (number, output) in receiver {
            early.insert(number, output);
            while let Some(output) = early.remove(&due) {
                due += 1;
                if collect(output).is_break() {
                    return;
                }
            }
        }
    });
}
