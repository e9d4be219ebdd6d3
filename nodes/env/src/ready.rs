//! The sources that have woken a task, so that its turn polls those and no others.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard},
    task::{Wake, Waker},
};

/// The keys of the sources that have something to report, oldest first. A real disk wakes its
/// source from another thread, hence the lock.
#[derive(Clone, Default)]
pub(crate) struct ReadyList(Arc<Mutex<List>>);

#[derive(Default)]
struct List {
    keys: VecDeque<u64>,
    task: Option<Waker>,
    /// The task found the list empty, and has not been woken since.
    is_waiting: bool,
}

impl ReadyList {
    fn lock(&self) -> MutexGuard<'_, List> {
        self.0.lock().expect("no code panics under this lock")
    }

    /// A waker that puts `key` on the list.
    pub(crate) fn waker(&self, key: u64) -> Waker {
        let list = self.clone();
        Arc::new(Source { list, key }).into()
    }

    /// Moves the ready keys into the empty `into`. If there are none, the next one wakes `task`.
    #[inline]
    pub(crate) fn take(&self, into: &mut VecDeque<u64>, task: &Waker) {
        let mut list = self.lock();
        list.is_waiting = list.keys.is_empty();
        if !list.is_waiting {
            std::mem::swap(&mut list.keys, into);
        } else if !list.task.as_ref().is_some_and(|it| it.will_wake(task)) {
            list.task = Some(task.clone());
        }
    }
}

struct Source {
    list: ReadyList,
    key: u64,
}

impl Wake for Source {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut list = self.list.lock();
        if list.keys.back() != Some(&self.key) {
            list.keys.push_back(self.key);
        }
        if std::mem::take(&mut list.is_waiting)
            && let Some(task) = &list.task
        {
            task.wake_by_ref();
        }
    }
}
