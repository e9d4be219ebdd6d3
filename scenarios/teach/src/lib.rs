//! The playground and the course. They serve the `caplab` command, and are no stable library.

mod course;
mod playground;

pub use course::{Lesson, Taught, site};
pub use playground::Playground;

/// What went wrong, in words for the user.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
