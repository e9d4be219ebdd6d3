//! `hints-handed-over`: a stand-in keeps a copy for an owner until that owner's disk has it.

use super::{Scene, Verdict, disks::Step, quoted, states::describe};

pub(super) fn judge(scene: &Scene) -> Verdict {
    for Step { key, before, after } in &scene.steps {
        let still = after.as_ref().map_or(&[][..], |it| &it.hints);
        for &owner in before.hints.iter().filter(|it| !still.contains(it)) {
            let disk = scene.disks.if_unharmed(scene.change, owner);
            if disk.is_some_and(|it| !it.holds(key, &before.state)) && !scene.may_be_forgotten(key)
            {
                return Err(format!(
                    "kv-{} no longer keeps {} of {} for kv-{owner}, whose disk lacks it.",
                    scene.change.host,
                    describe(&before.state),
                    quoted(key)
                ));
            }
        }
    }
    Ok(())
}
