//! The keys of `kafka` and of transactions, chosen as Elle chooses them.
//!
//! A few keys are in use at a time, each twice as often as the next, so that operations meet. A key
//! gives way to a fresh one after some writes, so that what is read stays short.

use caplab_core::{ScenarioError, Table};
use caplab_env::Env;

#[derive(Clone)]
pub(super) struct Keys {
    /// Each key in use, and how often it has been written.
    active: Vec<(u64, u64)>,
    most_writes: u64,
    /// The first key that has never been in use.
    fresh: u64,
}

impl Keys {
    pub(super) fn read(top: &Table) -> Result<Self, ScenarioError> {
        let table = top.table("workload")?;
        let keys = table.integer("keys", 10, 1..=1_000)?;
        Ok(Self {
            active: (0..keys).map(|it| (it, 0)).collect(),
            most_writes: table.integer("max_writes_per_key", 16, 1..=1_000_000)?,
            fresh: keys,
        })
    }

    /// How many keys have been in use. They count from 0.
    pub(super) fn used(&self) -> u64 {
        self.fresh
    }

    fn position(&self, env: &Env) -> usize {
        env.random().trailing_zeros() as usize % self.active.len()
    }

    pub(super) fn pick(&self, env: &Env) -> u64 {
        self.active[self.position(env)].0
    }

    /// A key, and a value that nobody has written to it: 1, then 2 and so on.
    pub(super) fn pick_for_write(&mut self, env: &Env) -> (u64, u64) {
        let position = self.position(env);
        let (key, writes) = &mut self.active[position];
        if *writes == self.most_writes {
            (*key, *writes) = (self.fresh, 0);
            self.fresh += 1;
        }
        *writes += 1;
        (*key, *writes)
    }
}
