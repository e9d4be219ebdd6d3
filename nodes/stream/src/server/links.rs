//! Carries out replication's effects on the sockets.

use caplab_env::{Address, ConnectionId, Connections};
use caplab_kafka::summary;

use crate::replication::{Answer, Fetch, Outside, PREFIX, Verdict};

impl Outside for Connections {
    fn dial(&mut self, address: &Address) -> ConnectionId {
        self.connect(address)
    }

    fn send_fetch(&mut self, link: ConnectionId, fetch: &Fetch) {
        self.send_frame(link, "replica-fetch", &(PREFIX, fetch));
    }

    fn send_answer(&mut self, link: ConnectionId, answer: &Answer) {
        let summary = || match &answer.verdict {
            Verdict::Batches { batches, .. } => summary::batches(batches),
            _ => String::new(),
        };
        self.send_frame_with(link, answer.verdict.name(), answer, summary);
    }

    fn is_congested(&mut self, link: ConnectionId, limit: usize) -> bool {
        if self.backlog(link) > limit {
            self.flush();
        }
        self.backlog(link) > limit
    }

    fn close(&mut self, link: ConnectionId) {
        Connections::close(self, link);
    }
}
