//! The playground, the course and its labs. They serve the `caplab` command, and are no stable library.

mod course;
mod labs;
mod playground;
mod prose;

pub use course::{Lesson, Taught, site};
pub use labs::{Failure, Grade, Lab, Language, Program, Stage};
pub use playground::Playground;

/// What went wrong, in words for the user.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
