//! Random requests of every kind, on a few paths that all clients share.
//!
//! They are not in the history, and most are refused. `tree-follows-log` judges each answer.

use caplab_coordinator::wire::{ANY_VERSION, Acl, CreateMode, Identity, Request, WatchKind};
use caplab_env::Env;

/// The parent of them all, which stays.
pub(super) const YARD: &str = "/yard";

/// Listed as often as their weight. One name begins with another, and some are a numbered node's.
const PATHS: &[&str] = &[
    "/a",
    "/a",
    "/a",
    "/ab",
    "/ab",
    "/a/b",
    "/a/b",
    "/ab/c",
    "/a/b/c",
    "/a/b0000000000",
];
const PERMISSIONS: [i32; 4] = [Acl::READ, Acl::WRITE, Acl::CREATE, Acl::DELETE];

pub(super) struct Rambler<'a>(pub(super) &'a Env);

impl Rambler<'_> {
    pub(super) fn request(&self) -> Request {
        let (path, recursive) = (self.place(), self.flag());
        match self.0.random_below(24) {
            0..8 => match self.write() {
                // No client library sends one alone. Apache's server would log it, and then fail to
                // read that log.
                check @ Request::Check { .. } => Request::Multi(vec![check]),
                write => write,
            },
            8..11 => Request::Multi(self.several(Self::write)),
            11..14 => self.read(),
            14 => Request::MultiRead(self.several(Self::read)),
            15..17 => Request::Exists { path, watch: true },
            17 => Request::SetAcl {
                path: self.path(),
                acl: self.acl(),
                version: self.version(),
            },
            18 => Request::GetAcl { path },
            19 if self.flag() => Request::GetEphemerals { prefix: path },
            19 => Request::CountDescendants { path },
            20..22 => Request::AddWatch { path, recursive },
            22 => Request::CheckWatches {
                path,
                kind: self.kind(),
            },
            _ => Request::RemoveWatches {
                path,
                kind: self.kind(),
            },
        }
    }

    fn write(&self) -> Request {
        use CreateMode::*;
        let (path, version) = (self.path(), self.version());
        let data = self
            .flag()
            .then(|| self.0.random_below(1_000).to_string().into());
        match self.0.random_below(10) {
            0..4 => Request::Create {
                path,
                data,
                acl: self.acl(),
                mode: match self.0.random_below(16) {
                    0 => self.pick(&[PersistentSequential, EphemeralSequential]),
                    _ => self.pick(&[Persistent, Persistent, Ephemeral, Container]),
                },
                with_stat: self.flag(),
            },
            4..7 => Request::Delete { path, version },
            7..9 => Request::SetData {
                path,
                data,
                version,
            },
            _ => Request::Check { path, version },
        }
    }

    fn read(&self) -> Request {
        let (path, watch) = (self.place(), self.0.random_below(4) > 0);
        match self.flag() {
            true => Request::GetData { path, watch },
            false => Request::GetChildren {
                path,
                watch,
                with_stat: false,
            },
        }
    }

    fn several(&self, part: fn(&Self) -> Request) -> Vec<Request> {
        Vec::from_iter((0..2 + self.0.random_below(3)).map(|_| part(self)))
    }

    fn path(&self) -> String {
        format!("{YARD}{}", self.pick(PATHS))
    }

    /// A path, or the yard itself.
    fn place(&self) -> String {
        match self.0.random_below(6) {
            0 => YARD.to_owned(),
            _ => self.path(),
        }
    }

    fn version(&self) -> i32 {
        self.pick(&[ANY_VERSION, ANY_VERSION, ANY_VERSION, 0, 1])
    }

    /// It may lack one permission, but can always be replaced.
    fn acl(&self) -> Vec<Acl> {
        let denied = self.pick(&PERMISSIONS) * i32::from(self.0.random_below(4) == 0);
        vec![Acl::new(
            Acl::ALL - denied,
            Identity::new("world", "anyone"),
        )]
    }

    fn kind(&self) -> WatchKind {
        use WatchKind::*;
        self.pick(&[Data, Children, Any, Persistent, Recursive])
    }

    fn flag(&self) -> bool {
        self.pick(&[false, true])
    }

    fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.0.random_below(choices.len() as u64) as usize]
    }
}
