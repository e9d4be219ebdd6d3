//! The built-in scenarios show what they say.

mod agent;
mod broker;
mod coordinator;
mod kv;
mod mistakes;
mod pipeline;
mod settings;
mod stream;
mod verdicts;
mod waits;
