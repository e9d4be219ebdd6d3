//! The built-in scenarios show what they say.

// Linking it fills the catalog.
use caplab_systems as _;

mod agent;
mod broker;
mod causes;
mod coordinator;
mod kv;
mod mistakes;
mod pipeline;
mod regions;
mod regressions;
mod repeats;
mod settings;
mod store;
mod stream;
mod summaries;
mod verdicts;
mod waits;
