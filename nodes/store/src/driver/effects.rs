//! Carries out the protocol's effects on the sockets and the coordinator's session.

use caplab_env::{Address, ConnectionId, Connections, Env, Instant, summary::joined};

use super::{session::Session, summaries::Summaries};
use crate::{
    protocol::{Outside, ToMaster, ToSlave},
    registry::Write,
};

pub(super) struct Effects<'a> {
    pub(super) env: &'a Env,
    pub(super) sockets: &'a mut Connections,
    /// A standalone store has none, and its protocol asks for none.
    pub(super) session: Option<&'a mut Session>,
    pub(super) summaries: Option<&'a mut Summaries>,
}

impl Outside for Effects<'_> {
    fn dial(&mut self, address: &Address) -> ConnectionId {
        self.sockets.connect(address)
    }

    fn send_to_master(&mut self, link: ConnectionId, message: &ToMaster) {
        let summary = || {
            let carried = self.summaries.as_mut().map(|it| it.sent_to_master(message));
            joined([message.summary()].into_iter().chain(carried))
        };
        (self.sockets).send_frame_with(link, message.name(), message, summary);
    }

    fn send_to_slave(&mut self, link: ConnectionId, message: &ToSlave) {
        let summary = || {
            let carried = self.summaries.as_ref().map(|it| it.sent_to_slave(message));
            joined([message.summary()].into_iter().chain(carried))
        };
        (self.sockets).send_frame_with(link, message.name(), message, summary);
    }

    fn is_backed_up(&mut self, link: ConnectionId) -> bool {
        self.sockets.flush();
        self.sockets.backlog(link) > 0
    }

    fn close(&mut self, link: ConnectionId) {
        self.sockets.close(link);
    }

    fn close_after_flush(&mut self, link: ConnectionId) {
        self.sockets.close_after_flush(link);
    }

    fn peer(&self, link: ConnectionId) -> Option<&Address> {
        self.sockets.peer(link)
    }

    fn refresh_view(&mut self) -> Result<(), Instant> {
        self.session.as_mut().ok_or(Instant::NEVER)?.refresh()
    }

    fn write_registry(&mut self, write: Write) {
        let session = self.session.as_mut();
        session.expect("a view came from it").write(write);
    }

    fn session_doubtful_from(&self) -> Instant {
        (self.session.as_ref()).map_or(Instant::NEVER, |it| it.doubtful_from)
    }

    fn random(&mut self) -> u64 {
        self.env.random()
    }
}
