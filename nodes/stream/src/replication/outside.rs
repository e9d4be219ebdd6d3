//! The effects of replication, apart from the work that it queues in its logs.

use caplab_env::{Address, ConnectionId};

use super::message::{Answer, Fetch, Verdict};

/// None of these waits.
pub(crate) trait Outside {
    fn dial(&mut self, address: &Address) -> ConnectionId;
    fn send_fetch(&mut self, link: ConnectionId, fetch: &Fetch);
    fn send_answer(&mut self, link: ConnectionId, answer: &Answer);
    /// Whether more than `limit` bytes wait to be written. If so, the owner hears when they are gone.
    fn is_congested(&mut self, link: ConnectionId, limit: usize) -> bool;
    fn close(&mut self, link: ConnectionId);

    fn answer(&mut self, link: ConnectionId, fetch: &Fetch, verdict: Verdict) {
        let (number, key) = (fetch.number, fetch.key);
        self.send_answer(
            link,
            &Answer {
                number,
                key,
                verdict,
            },
        );
    }
}
