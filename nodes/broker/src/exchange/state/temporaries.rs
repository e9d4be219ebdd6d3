//! Who owns each temporary destination, and who wants to hear of them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use caplab_env::ConnectionId;

use crate::delivery::Output;
use crate::refusal::Refusal;

#[derive(Default)]
pub(crate) struct Temporaries {
    pub(crate) owners: BTreeMap<Rc<str>, ConnectionId>,
    pub(crate) watchers: BTreeSet<ConnectionId>,
}

impl Temporaries {
    pub(crate) fn check_owner(&self, client: ConnectionId, name: &str) -> Result<(), Refusal> {
        match self.owners.get(name) {
            None => Err(Refusal::NoTemporary(name.into())),
            Some(owner) if *owner != client => Err(Refusal::ForeignTemporary(name.into())),
            Some(_) => Ok(()),
        }
    }

    /// What tells each watcher that `name` has come or gone.
    pub(crate) fn notices(
        &self,
        name: &Rc<str>,
        exists: bool,
    ) -> impl Iterator<Item = (ConnectionId, Output)> {
        let notice = move || Output::Temporary {
            address: name.clone(),
            exists,
        };
        self.watchers.iter().map(move |it| (*it, notice()))
    }
}
