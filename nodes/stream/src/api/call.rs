//! A request that is being served, and how its answer comes about.

use std::{any::Any, sync::Arc};

use bytes::BytesMut;
use caplab_env::{ConnectionId, Instant};
use caplab_kafka::{
    messages::ApiKey,
    protocol::{Encodable, HeaderVersion},
    wire::{self, WireError},
};

use crate::{
    node::Node,
    reports::{Message, Report},
};

/// Whom to answer, and how.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(crate) connection: ConnectionId,
    /// The position among the listeners of the one that it came by.
    pub(crate) listener: usize,
    pub(crate) api: ApiKey,
    pub(crate) version: i16,
    pub(crate) correlation: i32,
}

/// Where a request's answer goes.
pub(crate) trait Responder {
    /// Sends what `encode` appends. Only a summary looks at `response`.
    fn respond(
        &mut self,
        response: &dyn Any,
        encode: &dyn Fn(&mut BytesMut) -> Result<(), WireError>,
    );
    /// Closes the connection in place of an answer.
    fn turn_away(&mut self, why: String);
}

/// A message of Kafka's that answers a request.
pub(crate) trait Response: Encodable + HeaderVersion + Send + Sync + 'static {}

impl<M: Encodable + HeaderVersion + Send + Sync + 'static> Response for M {}

/// Looks at a request again, knowing whether its time is up, and gives whether it is over.
type Attempt = Box<dyn FnMut(&mut Node, &mut dyn Responder, bool) -> bool>;

/// A request that has had its effect, and waits for its answer.
pub(crate) struct Pending {
    pub(crate) deadline: Instant,
    pub(crate) attempt: Attempt,
    pub(crate) api: ApiKey,
}

impl Call {
    /// Its request or its response, for a report.
    pub(crate) fn message(self, body: Arc<impl Send + Sync + 'static>) -> Message {
        Message::shared(self.connection, self.correlation, body)
    }

    /// Answers with what `poll` gives, as soon as it gives something. It is told whether
    /// `deadline` has passed, and is not called again for that reason.
    pub(crate) fn later<M: Response>(
        self,
        deadline: Instant,
        mut poll: impl FnMut(&mut Node, bool) -> Option<M> + 'static,
    ) -> Pending {
        self.silently(deadline, move |broker, responder, overdue| {
            let Some(response) = poll(broker, overdue) else {
                return false;
            };
            responder.respond(&response, &|out| {
                wire::put_response(out, self.correlation, self.version, &response)
            });
            (broker.instruments).state(|| Report::Answers(self.message(Arc::new(response))));
            true
        })
    }

    pub(crate) fn now<M: Response>(self, response: M) -> Pending {
        let mut response = Some(response);
        self.later(Instant::NEVER, move |_, _| response.take())
    }

    /// Holds the request's place until `attempt` says that it is over.
    pub(crate) fn silently(
        self,
        deadline: Instant,
        attempt: impl FnMut(&mut Node, &mut dyn Responder, bool) -> bool + 'static,
    ) -> Pending {
        Pending {
            deadline,
            attempt: Box::new(attempt),
            api: self.api,
        }
    }
}
