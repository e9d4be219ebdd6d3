//! What the exchange tells the story of a simulated run.

use caplab_env::{Instruments, Step};

use super::state::{Body, Slot};
use crate::{delivery::Verdict, message::title};

/// Tells a step, in a clause that `text` makes of the name of the message in `slot`. A stored one
/// goes by its index, since its body may be on disk.
pub(super) fn tell(instruments: &Instruments, slot: &Slot, text: impl FnOnce(&str) -> String) {
    instruments.step(|| {
        Step::routine(text(&match &slot.body {
            Body::Stored(index) => format!("the message at «index {index}»"),
            Body::Kept(kept) => title(&kept.message),
        }))
    });
}

pub(super) fn reason(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Consumed => "its consumer had acknowledged it",
        Verdict::Rejected => "it was rejected",
        Verdict::Expired => "it had expired",
        Verdict::Deleted => "an operator had deleted it",
    }
}
