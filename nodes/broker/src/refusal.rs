//! Why the broker turns a request down. The text goes to the client.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the user name or the password is wrong")]
    BadCredentials,
    #[error("a client with the id {0} is already connected")]
    DuplicateClient(String),
    #[error("{0:?} is not a destination; write /queue/NAME or /topic/NAME")]
    BadDestination(String),
    #[error("there is no queue or subscription {0:?}")]
    NoFeed(String),
    #[error(
        "{0} can be purged, but not removed: it collects no topic while its consumers are away"
    )]
    NotRemovable(String),
    #[error("cannot send to {0}: wildcards are for subscriptions")]
    SendToPattern(String),
    #[error("the temporary destination {0} does not exist")]
    NoTemporary(String),
    #[error("the temporary destination {0} belongs to another connection")]
    ForeignTemporary(String),
    #[error("{0} still has a consumer")]
    InUse(String),
    #[error("a durable subscription needs a topic, and a client id on the connection")]
    BadDurable,
    #[error("there is no durable subscription {0}")]
    NoDurable(String),
    #[error("only a single queue can be browsed")]
    BadBrowse,
    #[error("there is no subscription {0}")]
    NoSubscription(String),
    #[error("the subscription {0} already exists")]
    DuplicateSubscription(String),
    #[error("the message is not waiting for an acknowledgement on this subscription")]
    NotHeld,
    #[error("the message is no longer waiting: a consumer has it, or it is gone")]
    NotWaiting,
    #[error("{0}")]
    Malformed(String),
    #[error("there is no transaction {0}")]
    NoTransaction(String),
    #[error("the transaction {0} has already begun")]
    DuplicateTransaction(String),
    #[error("the transaction was rolled back, because a part of it was refused")]
    RolledBack,
    #[error("the disk is nearly full; the message was not stored")]
    DiskFull,
    #[error("the broker holds twice its {0}; the message was not accepted")]
    Overrun(&'static str),
    #[error("the message was not accepted: {0}")]
    Unreadable(String),
    #[error("more than {limit} {what}")]
    Limit { what: &'static str, limit: usize },
    #[error("this broker does not offer {0}")]
    NotOffered(&'static str),
    #[error("this broker does not offer the option {0}")]
    UnknownOption(String),
    #[error("this broker does not offer the transformation {0}, only jms-map-json and jms-byte")]
    UnknownTransformation(String),
    #[error("{name} must be {expected}")]
    BadValue {
        name: String,
        expected: &'static str,
    },
    #[error("the {0} header is missing")]
    MissingHeader(&'static str),
    #[error("the {name} header must be {expected}")]
    BadHeader {
        name: &'static str,
        expected: &'static str,
    },
}
