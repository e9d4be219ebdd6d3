//! Several checks that one judge makes together, so that they can share what it remembers.

use std::{
    any::{Any, TypeId, type_name},
    cell::Cell,
    collections::BTreeMap,
    marker::PhantomData,
    sync::Arc,
};

use caplab_history::{Check, Finding, Witness};

use super::{Change, Invariant, Judge, Report, Watcher, unless_it_panics};

impl Invariant {
    /// Like [`of_state`](Self::of_state), for checks that need the same bookkeeping. `judge` sees
    /// each report once, and answers for each of `names`. A witness is its sentence alone.
    ///
    /// The judge remembers what it needs: a [`Change`] has nothing `before`, and no `others`.
    /// A test may use any of the invariants, in any order, and leave the others out.
    pub fn panel<S: Any, const N: usize>(
        names: [&str; N],
        judge: impl FnMut(&Change<'_, S>) -> [Result<(), String>; N] + Clone + Send + Sync + 'static,
    ) -> [Self; N] {
        let checks = names.map(Check::named);
        let watcher = move || -> Box<dyn Watcher> {
            Box::new(Panel {
                judge: judge.clone(),
                findings: checks.map(|it| (it, Finding::Held)),
                has_seen: false,
                has_panicked: false,
                state: PhantomData,
            })
        };
        let shared = Judge::State(Arc::new(watcher));
        checks.map(|check| Self::new(check, shared.clone()))
    }
}

struct Panel<S, F, const N: usize> {
    judge: F,
    findings: [(Check, Finding); N],
    has_seen: bool,
    has_panicked: bool,
    state: PhantomData<S>,
}

impl<S: Any, F, const N: usize> Watcher for Panel<S, F, N>
where
    F: FnMut(&Change<'_, S>) -> [Result<(), String>; N],
{
    fn state_type(&self) -> TypeId {
        TypeId::of::<S>()
    }

    fn see(&mut self, report: &Report<'_>) {
        let Some(now) = report.state.downcast_ref().filter(|_| !self.has_panicked) else {
            return;
        };
        self.has_seen = true;
        let change = Change {
            host: report.monitor.topology().host(report.place),
            now,
            before: None,
            restarted: false,
            peers: &BTreeMap::new(),
            report,
            has_compared: Cell::new(false),
        };
        let ending = unless_it_panics(|| {
            for (answer, (_, finding)) in (self.judge)(&change).iter().zip(&mut self.findings) {
                if let Err(why) = answer
                    && !finding.is_violated()
                {
                    *finding = Finding::Violated(Witness::new(report.time, why));
                }
            }
            Finding::Held
        });
        if let Finding::Unknown(_) = ending {
            self.has_panicked = true;
            let open = self.findings.iter_mut().filter(|it| !it.1.is_violated());
            open.for_each(|it| it.1 = ending.clone());
        }
    }

    fn finding(&self, check: Check) -> Finding {
        if !self.has_seen {
            return Finding::Unknown(format!("no process reported a `{}`", type_name::<S>()));
        }
        let found = self.findings.iter().find(|it| it.0 == check);
        found.expect("it answers for this check").1.clone()
    }
}
