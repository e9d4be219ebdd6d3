//! Spreads numbered jobs over threads.

use std::{
    any::Any,
    collections::BTreeMap,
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
pub(crate) fn in_order<T: Send + 'static>(
    count: u64,
    threads: NonZeroUsize,
    work: impl Fn(u64) -> T + Sync,
    mut collect: impl FnMut(T) -> ControlFlow<()>,
) {
    // Channels and threads are much code, which would be compiled anew for each type of output.
    spread(
        count,
        threads,
        &|number| Box::new(work(number)),
        &mut |output| collect(*output.downcast().expect("the work gave this type")),
    );
}

type Output = Box<dyn Any + Send>;

fn spread(
    count: u64,
    threads: NonZeroUsize,
    work: &(dyn Fn(u64) -> Output + Sync),
    collect: &mut dyn FnMut(Output) -> ControlFlow<()>,
) {
    // A thread of its own would be well into the next job by the time that `collect` says stop.
    if threads.get() == 1 {
        _ = (0..count).try_for_each(|number| collect(work(number)));
        return;
    }
    let next = AtomicU64::new(0);
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(threads.get());
        for _ in 0..count.min(threads.get() as u64) {
            let (sender, next) = (sender.clone(), &next);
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
        let (mut early, mut due) = (BTreeMap::new(), 0);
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
