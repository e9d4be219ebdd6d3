//! `hints-handed-over`: a stand-in keeps a copy for an owner until that owner's disk has it.

use super::{Change, Rules, Verdict, disks::Disks, quoted, states::describe, tombstones::Deletes};

#[derive(Clone)]
pub(super) struct Handoffs {
    has_stand_ins: bool,
    deletes: Deletes,
    disks: Disks,
}

impl Handoffs {
    pub(super) fn new(rules: Rules) -> Self {
        Self {
            has_stand_ins: rules.has_stand_ins,
            deletes: Deletes::new(rules),
            disks: Disks::new(rules.hosts),
        }
    }

    pub(super) fn see(&mut self, change: &Change) -> Verdict {
        if !self.has_stand_ins {
            return Ok(());
        }
        self.deletes.see(change);
        self.disks.see(change);
        let mut steps = self.disks.steps(change);
        while let Some(step) = steps.pop() {
            let (key, state) = (&step.key, &step.before.state);
            let still = step.after.as_ref().map_or(&[][..], |it| &it.hints);
            for &owner in step.before.hints.iter().filter(|it| !still.contains(it)) {
                let disk = self.disks.look(change, owner, &mut steps);
                let disk = disk.filter(|_| change.disk(owner).harms() == 0);
                if disk.is_some_and(|it| !it.holds(key, state))
                    && !self.deletes.may_be_forgotten(change, key)
                {
                    return Err(format!(
                        "kv-{} no longer keeps {} of {} for kv-{owner}, whose disk lacks it",
                        step.host,
                        describe(state),
                        quoted(key)
                    ));
                }
            }
        }
        Ok(())
    }
}
