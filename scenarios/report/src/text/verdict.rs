//! Why a run has its verdict.

use std::fmt;

use caplab_history::Check;

use super::{counted, listed};
use crate::{Doubt, RunResult, Verdict};

pub(super) const NOT_PROMISED: &str = "These settings do not promise otherwise";

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Pass => "PASS",
            Self::Unknown => "UNKNOWN",
            Self::Fail => "FAIL",
        })
    }
}

fn names(checks: impl Iterator<Item = Check>) -> String {
    checks.map(Check::name).collect::<Vec<_>>().join(", ")
}

impl RunResult {
    /// The reason for the verdict. Of a pass, what went wrong all the same comes first.
    pub(crate) fn headline(&self) -> String {
        let broken = names(self.broken_promises().map(|it| it.name));
        match (self.verdict, self.doubt) {
            (Verdict::Fail, _) if broken.is_empty() => {
                let missing = names(self.undemonstrated.iter().copied());
                format!("the scenario demonstrates a violation of {missing}, but there was none")
            }
            (Verdict::Fail, _) => format!("violated {broken}"),
            (_, Some(doubt)) => self.explain(doubt),
            (_, None) => match self.tolerated_harm() {
                Some(harm) => format!("{harm}, so every promise held"),
                None => "every promise held".to_owned(),
            },
        }
    }

    fn explain(&self, doubt: Doubt) -> String {
        match (doubt, self.fault_counts().planned) {
            (Doubt::NothingServed, _) => {
                "no operation succeeded, so the run shows nothing".to_owned()
            }
            (Doubt::Unreached, _) => format!(
                "the scenario must reach {}, and this run did not",
                listed(&self.unreached)
            ),
            (Doubt::Refused, _) => self.refusal.clone().unwrap_or_default(),
            (Doubt::UndecidedCheck, _) => {
                let undecided =
                    (self.checks.iter()).filter(|it| it.promised && it.reason.is_some());
                format!("could not decide {}", names(undecided.map(|it| it.name)))
            }
            (Doubt::NoFaultStruck, 0) => "no fault struck, since chaos drew none that fits \
                                          these hosts, settings and duration"
                .to_owned(),
            (Doubt::NoFaultStruck, planned) => {
                let mut causes: Vec<_> = self.faults.iter().flat_map(|it| it.miss()).collect();
                causes.sort_unstable();
                causes.dedup();
                let planned = counted(planned, "planned fault");
                format!("no fault struck, of {planned}: {}", listed(causes))
            }
        }
    }

    /// What the violations that were not promised against did, if there were any.
    pub(crate) fn tolerated_harm(&self) -> Option<String> {
        let violations = (self.checks.iter().filter(|it| !it.promised))
            .filter_map(|it| Some((it.name, it.witness.as_ref()?)));
        let counted = violations.clone().filter_map(|(_, it)| it.harm.clone());
        let others = violations.filter(|(_, it)| it.harm.is_none());
        let others = Some(listed(others.map(|(name, _)| name))).filter(|it| !it.is_empty());
        let others = others.map(|it| format!("the run violated {it}"));
        let harms: Vec<_> = counted.chain(others).collect();
        (!harms.is_empty()).then(|| format!("{}. {NOT_PROMISED}", harms.join("; ")))
    }
}
