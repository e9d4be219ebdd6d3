//! The final reads of a workload that need only be right in the end.
//!
//! Nodes are left alone for the settling time, and then each is read once. A `[client]` reads until
//! it is content, for that time at most.

use std::{collections::BTreeMap, time::Duration};

use caplab_core::{Evidence, ScenarioError, Table};
use caplab_faults::node_name;
use caplab_history::{Finding, Operation, Value};

use super::{Audience, Caller, Request};

/// The pause between two final reads of one client.
pub(super) const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct Finals {
    pub(super) audience: Audience,
    pub(super) settling_time: Duration,
    hosts: usize,
}

impl Finals {
    pub(super) fn read(top: &Table, audience: Audience) -> Result<Self, ScenarioError> {
        let usual = Duration::from_secs(match audience {
            Audience::Nodes => 10,
            Audience::Clients => 30,
        });
        let range = Duration::ZERO..=Duration::from_secs(3_600);
        Ok(Self {
            audience,
            settling_time: (top.table("workload")?).duration("settling_time", usual, range)?,
            hosts: top.hosts()?,
        })
    }

    /// Makes the final reads of `caller`. `false` if it is a `[client]` that never became content.
    pub(super) async fn make(
        &self,
        caller: &Caller,
        read: Request,
        is_content: impl Fn(&Value) -> bool,
    ) -> bool {
        let env = &caller.seat().env;
        if self.audience == Audience::Nodes {
            env.sleep(self.settling_time).await;
            for host in caller.hosts() {
                caller.insist(Some(host), read.clone()).await;
            }
            return true;
        }
        let end = env.now() + self.settling_time;
        loop {
            let is_content = is_content(&caller.insist(None, read.clone()).await);
            if is_content || env.now() >= end {
                return is_content;
            }
            env.sleep(PAUSE).await;
        }
    }

    /// Unknown unless the final reads came to their end, and every node answered one.
    pub(super) fn are_complete(&self, evidence: &Evidence<'_>) -> Finding {
        let answered = |name: &String| {
            served(evidence).any(|it| it.last_event().node.as_deref() == Some(name))
        };
        let names = (1..=self.hosts).map(node_name);
        let unread =
            Vec::from_iter(names.filter(|it| self.audience == Audience::Nodes && !answered(it)));
        if !unread.is_empty() {
            Finding::Unknown(format!("there is no final read of {}", unread.join(", ")))
        } else if !evidence.finished {
            Finding::Unknown("the final reads did not finish".to_owned())
        } else {
            Finding::Held
        }
    }

    /// What `judge` finds of the last final read that each client made of each node.
    pub(super) fn judge(
        &self,
        evidence: &Evidence<'_>,
        judge: impl FnOnce(&[Operation<'_>]) -> Finding,
    ) -> Finding {
        // A `[client]` that was cut short might yet have become content.
        if self.audience == Audience::Clients && !evidence.finished {
            return self.are_complete(evidence);
        }
        let reads = served(evidence).map(|it| ((it.client(), &it.last_event().node), it));
        let mut last = BTreeMap::new();
        last.extend(reads);
        judge(&Vec::from_iter(last.into_values())).and_then(|| self.are_complete(evidence))
    }
}

/// Every final request that succeeded.
pub(super) fn served<'a>(evidence: &Evidence<'a>) -> impl Iterator<Item = Operation<'a>> + use<'a> {
    let start = evidence.final_phase;
    (evidence.history.operations()).filter(move |it| it.start() >= start && it.is_ok())
}
