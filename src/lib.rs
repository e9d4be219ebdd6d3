//! A deterministic simulation testbed for CAP trade-offs.

mod cli;

pub use caplab_core::*;
pub use caplab_env as env;
pub use caplab_faults as faults;
pub use caplab_history as history;
pub use caplab_history::Check;
pub use caplab_journal as journal;
// Linking it fills `Catalog::new`.
#[cfg(feature = "systems")]
use caplab_systems as _;
pub use cli::{main, start_logging};
