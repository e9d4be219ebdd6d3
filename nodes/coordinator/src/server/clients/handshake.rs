//! A connection's first message: a four-letter word, or the start or resumption of a session.
//!
//! Those two are transactions. So when a client is welcomed, its server has applied everything that
//! was committed before the client came.

use std::time::Duration;

use bytes::Bytes;
use caplab_env::{ConnectionId, Connections};

use super::{Clients, GREETING_TIME, Turn};
use crate::{
    database::{Action, Database},
    instruments::probes,
    report::{Event, tell},
    server::{
        connection::State,
        words::{self, Report},
    },
    wire::{self, ConnectRequest, ConnectResponse, Jute, SessionId, WireError},
};

/// The longest handshake.
const GREETING_BYTES: usize = 1 << 10;

impl Clients {
    pub(super) fn greet(&mut self, id: ConnectionId, turn: &mut Turn) -> Result<(), WireError> {
        let (Some(inbox), Some(connection)) = (turn.hub.inbox(id), self.connections.get_mut(&id))
        else {
            return Ok(());
        };
        if let Some(word) = words::recognise(inbox) {
            self.answer_word(id, word, turn);
            return Ok(());
        }
        if connection.ended && wire::take_frame(&mut inbox.clone(), GREETING_BYTES)?.is_none() {
            self.close(id, turn.hub);
            return Ok(());
        }
        if !turn.overview.serving {
            // An election is usually over sooner than a refused client would try again.
            let deadline = match connection.state {
                State::Held(deadline) => deadline,
                _ if inbox.len() < 4 => return Ok(()),
                _ => turn.now + self.config.tick_time / 10,
            };
            connection.state = State::Held(deadline);
            turn.hub.set_reading(id, false);
            if turn.now >= deadline {
                self.close(id, turn.hub);
            } else {
                self.release_at = self.release_at.min(deadline);
            }
            return Ok(());
        }
        let Some(mut frame) = wire::take_frame(inbox, GREETING_BYTES)? else {
            if let State::Held(_) = connection.state {
                connection.state = State::Greeting(turn.now + GREETING_TIME);
                turn.hub.set_reading(id, true);
            }
            return Ok(());
        };
        let request = ConnectRequest::take(&mut frame)?;
        if request.last_seen > turn.database.zxid() {
            self.env.instruments().probe(&probes::CLIENT_AHEAD);
            tracing::info!(
                "refused {}, which has seen {:#x}: this server is behind",
                connection.peer,
                request.last_seen
            );
            self.close(id, turn.hub);
            return Ok(());
        }
        connection.state = State::Attaching;
        turn.hub.set_reading(id, false);
        let action = self.attachment(request);
        self.outstanding.submit(id, action, &self.env);
        Ok(())
    }

    fn attachment(&self, request: ConnectRequest) -> Action {
        let (shortest, longest) = self.config.session_timeouts();
        let timeout =
            Duration::from_millis(request.timeout_ms.max(0) as u64).clamp(shortest, longest);
        let timeout_ms = timeout.as_millis().try_into().unwrap_or(i32::MAX);
        if request.session != 0 {
            return Action::Resume {
                session: request.session,
                password: request.password,
                timeout_ms,
            };
        }
        let password = [self.env.random(), self.env.random()]
            .map(u64::to_be_bytes)
            .concat();
        Action::Open {
            password: password.into(),
            timeout_ms,
        }
    }

    pub(super) fn welcome(
        &mut self,
        id: ConnectionId,
        session: SessionId,
        hub: &mut Connections,
        database: &Database,
    ) {
        let connection = self
            .connections
            .get_mut(&id)
            .expect("the asker is connected");
        (connection.state, connection.session, connection.attachment) =
            (State::Open, session, database.zxid());
        tell(&self.env, || Event::Welcomed(id, session));
        self.by_session.insert(session, id);
        let details = &database.sessions()[&session];
        send_welcome(
            id,
            &ConnectResponse {
                timeout_ms: details.timeout_ms,
                session,
                password: details.password.clone(),
            },
            hub,
        );
        // Its first requests may have come with the handshake.
        connection.throttled = true;
        self.throttled.push_back(id);
    }

    fn answer_word(&mut self, id: ConnectionId, word: [u8; 4], turn: &mut Turn) {
        let report = Report {
            overview: turn.overview,
            config: &self.config,
            database: turn.database,
            connections: &self.connections,
            watches: self.watches.len(),
            outstanding: self.outstanding.count(),
            traffic: &self.traffic,
        };
        turn.hub.send(id, "word", |output| {
            output.extend_from_slice(report.answer(word).as_bytes())
        });
        self.dismiss(id, turn.hub);
    }

    /// Says that the session has expired, which is also the answer to a wrong password.
    pub(super) fn turn_away(&mut self, id: ConnectionId, hub: &mut Connections) {
        let password = Bytes::from_static(&[0; wire::PASSWORD_LENGTH]);
        send_welcome(
            id,
            &ConnectResponse {
                timeout_ms: 0,
                session: 0,
                password,
            },
            hub,
        );
        self.dismiss(id, hub);
    }
}

fn send_welcome(id: ConnectionId, welcome: &ConnectResponse, hub: &mut Connections) {
    hub.send(id, "welcome", |output| {
        wire::put_frame(output, |output| welcome.put(output))
    });
}
