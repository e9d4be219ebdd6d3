//! Reads and writes that take effect at one instant: a `MULTI` block, or a command on several keys.

use std::{cell::Cell, collections::BTreeSet, rc::Rc};

use bytes::Bytes;

use crate::{
    command::{Form, Query, Write},
    resp::Reply,
};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Read(Bytes, Form),
    Tally(Bytes, Query),
    Write(Bytes, Write),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Batch {
    pub(crate) actions: Vec<Action>,
    pub(crate) shape: Shape,
    /// If it is broken, nothing is done.
    pub(crate) watch: Option<Watch>,
}

impl Batch {
    pub(crate) fn new(actions: Vec<Action>, shape: Shape) -> Self {
        Self {
            actions,
            shape,
            watch: None,
        }
    }

    pub(crate) fn writes(&self) -> impl Iterator<Item = (&Bytes, &Write)> {
        self.actions.iter().filter_map(|action| match action {
            Action::Write(key, write) => Some((key, write)),
            Action::Read(..) | Action::Tally(..) => None,
        })
    }
}

impl From<Action> for Batch {
    fn from(action: Action) -> Self {
        Self::new(vec![action], Shape::One)
    }
}

/// How the replies to a batch's actions make up the one that the client gets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    /// One action's reply.
    One,
    /// 1 if one action's condition held, else 0.
    Held,
    /// The values that this many actions read.
    Values(usize),
    /// The sum of this many actions' counts.
    Sum(usize),
    /// This reply, whatever this many actions say.
    Fixed(usize, Reply),
    /// An array, with an element for each command of a block.
    Each(Vec<Shape>),
}

impl Shape {
    /// Takes this shape's share of `replies`, all of it, since an action runs when its reply is taken.
    pub(crate) fn gather(self, replies: &mut dyn Iterator<Item = Reply>) -> Reply {
        let mut next = || replies.next().expect("a shape has its actions");
        match self {
            Self::One => next(),
            Self::Held => Reply::Integer((next() == Reply::OK).into()),
            Self::Values(count) => {
                let value = |_| match next() {
                    Reply::Error(_) => Reply::Value(None),
                    value => value,
                };
                Reply::Array((0..count).map(value).collect())
            }
            Self::Sum(count) => {
                let found = (0..count).filter(|_| next() == Reply::Integer(1));
                Reply::Integer(found.count() as i64)
            }
            Self::Fixed(count, reply) => {
                replies.take(count).for_each(drop);
                reply
            }
            Self::Each(shapes) => {
                Reply::Array(shapes.into_iter().map(|it| it.gather(replies)).collect())
            }
        }
    }
}

/// The keys that a connection watches.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Watch {
    pub(crate) keys: BTreeSet<Bytes>,
    /// Shared with the master, which sets it when one of the keys changes.
    pub(crate) broken: Rc<Cell<bool>>,
}

impl Watch {
    pub(crate) fn is_broken(&self) -> bool {
        self.broken.get()
    }

    /// Adds `keys`, and gives those that the master has yet to be told of.
    pub(crate) fn extend(&mut self, mut keys: Vec<Bytes>) -> Self {
        keys.retain(|key| self.keys.insert(key.clone()));
        Self {
            keys: keys.into_iter().collect(),
            broken: self.broken.clone(),
        }
    }
}
