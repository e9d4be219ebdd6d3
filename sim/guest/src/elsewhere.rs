//! On a platform that cannot run guests.

use caplab_env::Env;
use futures::channel::mpsc::UnboundedSender;

use crate::{Command, Event, Refusal};

fn refusal() -> Refusal {
    Refusal("guests need Linux on x86-64".to_owned())
}

pub(crate) fn check() -> Result<(), Refusal> {
    Err(refusal())
}

pub(crate) enum Running {}

impl Running {
    pub(crate) fn start(_: &Env, _: &Command, _: UnboundedSender<Event>) -> Result<Self, Refusal> {
        Err(refusal())
    }

    pub(crate) fn write(&self, _: &[u8]) {
        match *self {}
    }

    pub(crate) fn unsent(&self) -> usize {
        match *self {}
    }
}
