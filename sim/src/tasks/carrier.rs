//! madsim's tasks, used again and again. madsim keeps a record of each that it has ever spawned, so a
//! long run would grow with every request that has a task of its own.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    rc::Rc,
    task::{Context, Poll, Waker},
};

/// Is polled with madsim's waker until it is ready.
pub(super) trait Job: 'static {
    fn poll(&mut self, executor: &Context<'_>) -> Poll<()>;
}

/// Where an idle task of madsim's finds its next job.
type Slot<J> = Rc<Cell<Option<J>>>;

pub(super) struct Carriers<J> {
    idle: RefCell<Vec<(Slot<J>, Waker)>>,
    count: Cell<usize>,
    are_dismissed: Cell<bool>,
}

impl<J: Job> Carriers<J> {
    pub(super) fn new() -> Rc<Self> {
        Rc::new(Self {
            idle: RefCell::default(),
            count: Cell::new(0),
            are_dismissed: Cell::new(false),
        })
    }

    /// Puts `job` in madsim's queue.
    pub(super) fn start(self: &Rc<Self>, job: J) {
        if let Some((slot, waker)) = self.idle.borrow_mut().pop() {
            slot.set(Some(job));
            return waker.wake();
        }
        self.count.update(|it| it + 1);
        let (carriers, slot, mut job) = (self.clone(), Slot::default(), Some(job));
        madsim::task::spawn_local(poll_fn(move |context| {
            if job.is_none() {
                job = slot.take();
            }
            if let Some(current) = &mut job {
                std::task::ready!(current.poll(context));
                job = None;
                let waiting = (slot.clone(), context.waker().clone());
                carriers.idle.borrow_mut().push(waiting);
            }
            if !carriers.are_dismissed.get() {
                return Poll::Pending;
            }
            carriers.count.update(|it| it - 1);
            Poll::Ready(())
        }));
    }

    /// Waits until each has ended its job, and is gone. No job may be started after this.
    pub(super) async fn dismiss(&self) {
        self.are_dismissed.set(true);
        self.idle.take().into_iter().for_each(|it| it.1.wake());
        while self.count.get() > 0 {
            madsim::task::yield_now().await;
        }
    }
}
