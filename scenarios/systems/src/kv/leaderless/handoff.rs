//! `hints-handed-over`: a stand-in keeps a copy for an owner until that owner's disk has it.

use caplab_kv::leaderless::reports::{Answer, Key, Question, Report, State};

use super::{
    Scene, Verdict,
    disks::{Disk, Step},
    quoted,
    states::describe,
};

pub(super) fn judge(scene: &Scene) -> Verdict {
    judge_answer(scene).and_then(|()| judge_steps(scene))
}

fn judge_answer(scene: &Scene) -> Verdict {
    let (change, host) = (scene.change, scene.change.host);
    let (key, state, owner) = match (change.now, &scene.question) {
        (
            Report::Answered(.., Answer::Stored),
            Some(Question::Store(key, state, _, Some(owner))),
        )
        | (
            Report::Answered(.., Answer::State(state)),
            Some(Question::Mint(key, .., Some(owner))),
        ) => (key, state, *owner),
        _ => return Ok(()),
    };
    let is_hinted = |disk: &Disk| disk.get(key).is_some_and(|it| it.hints.contains(&owner));
    if scene.disks.of(change, host).is_none_or(is_hinted) || !lacks(scene, owner, key, state) {
        return Ok(());
    }
    Err(format!(
        "kv-{host} took {} of {} in place of kv-{owner}, and its disk has no hint for that owner.",
        describe(state),
        quoted(key)
    ))
}

fn lacks(scene: &Scene, owner: usize, key: &Key, state: &State) -> bool {
    let disk = scene.disks.if_unharmed(scene.change, owner);
    disk.is_some_and(|it| !it.holds(key, state)) && !scene.may_be_forgotten(key)
}

fn judge_steps(scene: &Scene) -> Verdict {
    for Step { key, before, after } in &scene.steps {
        let still = after.as_ref().map_or(&[][..], |it| &it.hints);
        for &owner in before.hints.iter().filter(|it| !still.contains(it)) {
            if lacks(scene, owner, key, &before.state) {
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
