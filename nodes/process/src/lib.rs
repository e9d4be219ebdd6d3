//! A launcher and its child processes. A child does not outlive its launcher, and tells it of each
//! change of role and of a panic through a [status pipe](Status).
//!
//! The launcher holds a [`Process`]. The child calls `join_launcher` and [`report_role`], which do
//! nothing in a process that was started by hand.

mod child;
mod process;
mod status;

#[cfg(feature = "join")]
pub use child::join_launcher;
pub use child::report_role;
pub use process::Process;
pub use status::Status;

/// Holds the launcher's process id in a child's environment.
pub const LAUNCHER_VARIABLE: &str = "CAPLAB_LAUNCHER";
