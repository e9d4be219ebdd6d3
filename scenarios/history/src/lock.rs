//! The check for a lock that guards a resource, with the lock's name as the key.
//!
//! `acquire` returns a token, a whole number that rises from each holder to the next. `write`, with
//! that token as its value, is the holder's use of the resource, and is `ok` if the resource took it.
//! A holder cannot know that it still holds the lock, so only the resource's view is judged.

use rustc_hash::FxHashMap;

use crate::finding::{Moment, On, first_of};
use crate::index::Index;
use crate::{Finding, History, Operation, Witness};

/// The `f` with which a holder records that it stands still, with its token as the value. It is
/// not judged, and only explains a late write.
pub const PAUSE: &str = "pause";

/// No token was granted twice, and the resource took no write from a holder after one from a later
/// holder.
pub fn mutual_exclusion(history: &History) -> Finding {
    let numbered = |f| history.numbered(f).filter(|(_, it)| it.is_ok());
    let succeeded = |f| numbered(f).map(|(_, it)| it);
    let mut grants = Index::new(numbered("acquire").count(), |number| {
        let grant = history.operation(number);
        (grant.key(), grant.value())
    });
    let shared = numbered("acquire")
        .filter_map(|(number, grant)| Some((history.operation(grants.replace(number)?), grant)));
    let finding = first_of(shared, |(first, second)| {
        let summary = format!(
            "Clients {} and {} were both granted the lock{} with token {}.",
            first.client(),
            second.client(),
            On(first.key()),
            first.value()
        );
        Witness::new(second.last_event().time, summary).with([first, second])
    });
    finding.and_then(|| {
        let mut by_end = Vec::from_iter(numbered("write").map(|(number, _)| number));
        by_end.sort_by_key(|it| history.operation(*it).end());
        let mut ended = by_end.into_iter().map(|it| history.operation(it)).peekable();
        let mut newest = FxHashMap::<_, Operation>::default();
        let late = succeeded("write").filter_map(|write| {
            while let Some(done) = ended.next_if(|done| done.end() < write.start()) {
                let known = newest.entry(done.key()).or_insert(done);
                if known.argument() < done.argument() {
                    *known = done;
                }
            }
            let successor = *newest.get(write.key())?;
            (write.argument() < successor.argument()).then_some([write, successor])
        });
        first_of(late, |writes @ [write, successor]| {
            let mut summary = format!(
                "Client {} used the resource{} with token {} at {}, after client {} had taken over and used it with token {}.",
                write.client(),
                On(write.key()),
                write.argument(),
                Moment::of(write.last_event()),
                successor.client(),
                successor.argument()
            );
            let pause = succeeded(PAUSE).find(|it| (it.key(), it.argument()) == (write.key(), write.argument()));
            if let Some(pause) = pause {
                let [start, end] = [pause.invocation, pause.last_event()].map(Moment::of);
                summary += &format!(" Client {} had been paused from {start} to {end}.", write.client());
            }
            let acquires = writes.iter().filter_map(|write| grants.get((write.key(), write.argument())));
            let acquires = acquires.map(|it| history.operation(it));
            Witness::new(write.last_event().time, summary).with(acquires).with(pause).with(writes)
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::script::script;

    #[test]
    fn a_former_holder_must_be_refused() {
        let takeover = "0 does acquire 1; 1 does acquire 2; 1 does write 2; 0 invoke write 1";
        assert_eq!(
            mutual_exclusion(&script(&format!("{takeover}; 0 fail write 1"))),
            Finding::Held
        );
        let finding = mutual_exclusion(&script(&format!("{takeover}; 0 ok write 1")));
        assert_eq!(finding.witness().unwrap().operations.len(), 4);
    }

    #[test]
    fn a_token_is_granted_once_for_each_lock() {
        assert!(mutual_exclusion(&script("0 does acquire 1; 1 does acquire 1")).is_violated());
        assert_eq!(
            mutual_exclusion(&script("0 does acquire 1 7; 1 does acquire 1 8")),
            Finding::Held
        );
    }
}
