//! The stream as a client meets it, with what its scenarios do not reach: every version of every
//! request, bad input, retention, operators' changes, and the files of earlier releases.

mod admission;
mod client;
mod cluster;
mod defaults;
mod directory;
mod recovery;
mod requests;
