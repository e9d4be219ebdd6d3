//! Pairs each answer that a replica gives with its question.

use caplab_env::ConnectionId;
use caplab_kv::leaderless::reports::{Purpose, Question, Report};
use rustc_hash::FxHashMap;

use super::Change;

#[derive(Clone, Default)]
pub(super) struct Questions(FxHashMap<(usize, Option<ConnectionId>, Purpose), Question>);

impl Questions {
    /// Gives the question when its answer leaves, unless it is to a repair, which has no number.
    pub(super) fn see(&mut self, change: &Change) -> Option<Question> {
        match change.now {
            Report::Starting => self.0.retain(|it, _| it.0 != change.host),
            Report::Received(origin, purpose, question) if *purpose != Purpose::Repair => {
                (self.0).insert((change.host, *origin, *purpose), question.clone());
            }
            Report::Answered(origin, purpose, _) => {
                return self.0.remove(&(change.host, *origin, *purpose));
            }
            _ => {}
        }
        None
    }
}
